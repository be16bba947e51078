/* A program's buffers and command buffers: the functions of puna_driver. */
#include "backend/vulkan/vulkan.h"

enum { MOST_COMMAND_BUFFERS = 32, MOST_BLOCKS = 65535 };

typedef struct {
    VkBuffer buffer;
    VkDeviceMemory memory;
    puna_address address;
    size_t bytes;
} allocation;

struct puna_queue {
    puna_vulkan *gpu;
    const puna_vulkan_functions *vk;
    VkDevice device;
    allocation *allocations;
    size_t n_allocations, allocation_capacity;

    VkCommandPool pool;
    VkSemaphore done; /* reaches each ticket as its commands end */
    uint64_t ticket;
    VkCommandBuffer ring[MOST_COMMAND_BUFFERS]; /* by ticket */
    VkCommandBuffer open;                       /* NULL until there is a command */
    VkCommandBuffer set_aside;                  /* what was open when a recording began */
    VkPipelineStageFlags last_stage;            /* of the open one's last command */
    puna_error failure;                         /* the first since the last submission */
};

static bool went_well(puna_queue *q, VkResult result) {
    if (q->failure.status == PUNA_OK) puna_vulkan_status(result, &q->failure);
    return q->failure.status == PUNA_OK;
}

/* ---- Memory ---- */

/* Takes the first type that has all the flags and room. Drivers list the plainest first. */
static VkResult allocate_with(const puna_queue *q, VkMemoryRequirements needs, VkMemoryPropertyFlags flags,
                              VkDeviceMemory *out) {
    VkPhysicalDeviceMemoryProperties2 memory = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2};
    q->vk->vkGetPhysicalDeviceMemoryProperties2(q->gpu->physical, &memory);
    const VkMemoryAllocateFlagsInfo addressed = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                                 .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &addressed, needs.size};
    VkResult result = VK_ERROR_OUT_OF_DEVICE_MEMORY;
    for (; result != VK_SUCCESS && info.memoryTypeIndex < memory.memoryProperties.memoryTypeCount;
         info.memoryTypeIndex++) {
        const VkMemoryType type = memory.memoryProperties.memoryTypes[info.memoryTypeIndex];
        if (needs.memoryTypeBits >> info.memoryTypeIndex & 1 && (type.propertyFlags & flags) == flags &&
            !(type.propertyFlags & VK_MEMORY_PROPERTY_DEVICE_COHERENT_BIT_AMD) &&
            needs.size <= memory.memoryProperties.memoryHeaps[type.heapIndex].size)
            result = q->vk->vkAllocateMemory(q->device, &info, NULL, out);
    }
    if (result != VK_SUCCESS) *out = VK_NULL_HANDLE;
    return result;
}

static puna_status fill_allocation(puna_queue *q, allocation *a, bool for_host, puna_buffer *out, puna_error *err) {
    const VkBufferCreateInfo info = {VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = a->bytes,
                                     .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
                                              VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT |
                                              VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
    PUNA_VULKAN_TRY(q->vk->vkCreateBuffer(q->device, &info, NULL, &a->buffer));
    VkMemoryRequirements needs;
    q->vk->vkGetBufferMemoryRequirements(q->device, a->buffer, &needs);

    const bool is_mapped = for_host || q->gpu->is_unified;
    const VkMemoryPropertyFlags visible =
        is_mapped ? VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT : 0;
    const VkMemoryPropertyFlags fastest =
        for_host ? VK_MEMORY_PROPERTY_HOST_CACHED_BIT : VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
    VkResult result = allocate_with(q, needs, visible | fastest, &a->memory);
    if (result != VK_SUCCESS && is_mapped) result = allocate_with(q, needs, visible, &a->memory);
    PUNA_VULKAN_TRY(result);
    PUNA_VULKAN_TRY(q->vk->vkBindBufferMemory(q->device, a->buffer, a->memory, 0));
    void *host = NULL;
    if (is_mapped) PUNA_VULKAN_TRY(q->vk->vkMapMemory(q->device, a->memory, 0, VK_WHOLE_SIZE, 0, &host));
    a->address = q->vk->vkGetBufferDeviceAddress(
        q->device, &(VkBufferDeviceAddressInfo){VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, .buffer = a->buffer});
    *out = (puna_buffer){a->address, host};
    return PUNA_OK;
}

static void free_allocation(puna_queue *q, allocation *a) {
    q->vk->vkDestroyBuffer(q->device, a->buffer, NULL);
    q->vk->vkFreeMemory(q->device, a->memory, NULL);
    *a = q->allocations[--q->n_allocations];
}

static puna_status allocate(puna_queue *q, size_t bytes, bool for_host, puna_buffer *out, puna_error *err) {
    if (!PUNA_RESERVE(q->allocations, q->allocation_capacity, q->n_allocations + 1)) return puna_fail_memory(err);
    allocation *a = &q->allocations[q->n_allocations++];
    *a = (allocation){.bytes = bytes};
    const puna_status status = fill_allocation(q, a, for_host, out, err);
    if (status != PUNA_OK) free_allocation(q, a);
    return status;
}

static allocation *allocation_at(const puna_queue *q, puna_address address) {
    allocation *a = q->allocations;
    while (address - a->address >= a->bytes) a++;
    return a;
}

static void release(puna_queue *q, puna_buffer buffer) { free_allocation(q, allocation_at(q, buffer.address)); }

/* ---- Commands ---- */

/* Polls for about as long as a token takes, since a sleeping thread wakes a tenth of a millisecond late. An integrated
 * GPU would lose more than that to the power which polling draws. */
static puna_status wait_for(puna_queue *q, uint64_t ticket, puna_error *err) {
    enum { POLLING_NS = 20 * 1000 * 1000 };
    for (const int64_t end = puna_now_ns() + POLLING_NS; !q->gpu->is_unified && puna_now_ns() < end;) {
        uint64_t reached = 0;
        PUNA_VULKAN_TRY(q->vk->vkGetSemaphoreCounterValue(q->device, q->done, &reached));
        if (reached >= ticket) break;
    }
    const VkSemaphoreWaitInfo info = {VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO, .semaphoreCount = 1,
                                      .pSemaphores = &q->done, .pValues = &ticket};
    return puna_vulkan_status(q->vk->vkWaitSemaphores(q->device, &info, UINT64_MAX), err);
}

static bool begin(puna_queue *q, VkCommandBuffer *commands, VkCommandBufferUsageFlags flags) {
    const VkCommandBufferAllocateInfo one = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, .commandPool = q->pool,
                                             .commandBufferCount = 1};
    if (!*commands && !went_well(q, q->vk->vkAllocateCommandBuffers(q->device, &one, commands))) return false;
    q->open = *commands, q->last_stage = 0;
    return went_well(
        q, q->vk->vkBeginCommandBuffer(
               *commands, &(VkCommandBufferBeginInfo){VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, .flags = flags}));
}

static VkAccessFlags accesses(VkPipelineStageFlags stages, VkAccessFlags shader, VkAccessFlags transfer) {
    return (stages & VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT ? shader : 0) |
           (stages & VK_PIPELINE_STAGE_TRANSFER_BIT ? transfer : 0);
}

/* Makes what follows in `stage` wait for all before it. */
static void add_barrier(puna_queue *q, VkPipelineStageFlags stage) {
    const VkPipelineStageFlags before =
        q->last_stage ? q->last_stage : VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
    /* A write must also be visible to commands of the kind that comes after the next. */
    const VkPipelineStageFlags after =
        before == stage ? stage : stage | VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
    const VkMemoryBarrier barrier = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL,
                                     accesses(before, VK_ACCESS_SHADER_WRITE_BIT, VK_ACCESS_TRANSFER_WRITE_BIT),
                                     accesses(after, VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT,
                                              VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_TRANSFER_WRITE_BIT) |
                                         (after & VK_PIPELINE_STAGE_HOST_BIT ? VK_ACCESS_HOST_READ_BIT : 0)};
    q->vk->vkCmdPipelineBarrier(q->open, before, after, 0, 1, &barrier, 0, NULL, 0, NULL);
    q->last_stage = stage;
}

/* Makes sure that a command buffer is open. */
static bool is_ready(puna_queue *q) {
    if (q->failure.status != PUNA_OK) return false;
    if (q->open) return true;
    const uint64_t next = q->ticket + 1;
    if (next > MOST_COMMAND_BUFFERS && wait_for(q, next - MOST_COMMAND_BUFFERS, &q->failure) != PUNA_OK) return false;
    return begin(q, &q->ring[next % MOST_COMMAND_BUFFERS], VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT);
}

/* NULL if none is open. */
static VkCommandBuffer end(puna_queue *q) {
    VkCommandBuffer commands = q->open;
    if (!commands) return NULL;
    add_barrier(q, VK_PIPELINE_STAGE_HOST_BIT);
    went_well(q, q->vk->vkEndCommandBuffer(commands));
    q->open = NULL;
    return commands;
}

static void copy(puna_queue *q, puna_address to, puna_address from, size_t bytes) {
    if (!bytes || !is_ready(q)) return;
    const allocation *source = allocation_at(q, from), *target = allocation_at(q, to);
    add_barrier(q, VK_PIPELINE_STAGE_TRANSFER_BIT);
    q->vk->vkCmdCopyBuffer(q->open, source->buffer, target->buffer, 1,
                           &(VkBufferCopy){from - source->address, to - target->address, bytes});
}

static void launch(puna_queue *q, const puna_variant *variant, const void *args, size_t args_bytes,
                   const int32_t blocks[3], bool beside) {
    VkPipeline pipeline;
    if (!is_ready(q) || puna_vulkan_pipeline(q->gpu, variant, &pipeline, &q->failure) != PUNA_OK) return;
    if (!beside || q->last_stage != VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT)
        add_barrier(q, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT);
    q->vk->vkCmdBindPipeline(q->open, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
    uint8_t constants[PUNA_VULKAN_CONSTANT_BYTES] = {0};
    memcpy(constants, args, args_bytes);
    for (int32_t first = 0; first < blocks[0]; first += MOST_BLOCKS) {
        memcpy(constants + PUNA_VULKAN_ARGUMENT_BYTES, &first, sizeof first);
        q->vk->vkCmdPushConstants(q->open, q->gpu->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof constants, constants);
        q->vk->vkCmdDispatch(q->open, (uint32_t)PUNA_MIN(blocks[0] - first, MOST_BLOCKS), (uint32_t)blocks[1],
                             (uint32_t)blocks[2]);
    }
}

/* Sends the open commands, and then the recorded ones if there are any. */
static void send(puna_queue *q, VkCommandBuffer recorded) {
    VkCommandBuffer commands[2];
    uint32_t count = 0;
    if ((commands[count] = end(q))) count++;
    if ((commands[count] = recorded)) count++;
    if (!count || q->failure.status != PUNA_OK) return;
    const uint64_t ticket = q->ticket + 1;
    const VkTimelineSemaphoreSubmitInfo values = {VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
                                                  .signalSemaphoreValueCount = 1, .pSignalSemaphoreValues = &ticket};
    const VkSubmitInfo info = {VK_STRUCTURE_TYPE_SUBMIT_INFO, &values,
                               .commandBufferCount = count,   .pCommandBuffers = commands,
                               .signalSemaphoreCount = 1,     .pSignalSemaphores = &q->done};
    puna_mutex_lock(q->gpu->lock);
    if (went_well(q, q->vk->vkQueueSubmit(q->gpu->queue, 1, &info, VK_NULL_HANDLE))) q->ticket = ticket;
    puna_mutex_unlock(q->gpu->lock);
}

static puna_status submit(puna_queue *q, uint64_t *ticket, puna_error *err) {
    send(q, NULL);
    *ticket = q->ticket;
    return puna_take_failure(&q->failure, err);
}

/* ---- Recordings, which are command buffers ---- */

static void record(puna_queue *q) {
    q->set_aside = q->open;
    q->open = NULL;
    begin(q, &(VkCommandBuffer){NULL}, 0);
}

static void forget(puna_queue *q, puna_recording *recording) {
    q->vk->vkFreeCommandBuffers(q->device, q->pool, 1, &(VkCommandBuffer){(VkCommandBuffer)recording});
}

static puna_recording *stop(puna_queue *q) {
    puna_recording *recording = (puna_recording *)end(q);
    q->open = q->set_aside, q->last_stage = 0;
    if (q->failure.status == PUNA_OK) return recording;
    forget(q, recording);
    return NULL;
}

static void replay(puna_queue *q, puna_recording *recording) { send(q, (VkCommandBuffer)recording); }

/* ---- Queues ---- */

static void close_queue(puna_queue *q) {
    if (q->done) wait_for(q, q->ticket, NULL);
    q->vk->vkDestroyCommandPool(q->device, q->pool, NULL);
    q->vk->vkDestroySemaphore(q->device, q->done, NULL);
    while (q->n_allocations) free_allocation(q, q->allocations);
    puna_vulkan_save_pipelines(q->gpu);
    puna_free(q->allocations);
    puna_free(q);
}

static puna_status open_queue(const puna_device *device, puna_queue **out, puna_error *err) {
    puna_vulkan *gpu = puna_vulkan_of(device);
    PUNA_TRY(puna_vulkan_open(gpu, err));
    puna_queue *q = *out = puna_calloc(1, sizeof *q);
    if (!q) return puna_fail_memory(err);
    *q = (puna_queue){.gpu = gpu, .vk = gpu->vk, .device = gpu->device};
    const VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, NULL,
                                          VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT, gpu->family};
    PUNA_VULKAN_TRY(q->vk->vkCreateCommandPool(q->device, &pool, NULL, &q->pool));
    const VkSemaphoreTypeCreateInfo timeline = {VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                                .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
    return puna_vulkan_status(
        q->vk->vkCreateSemaphore(
            q->device, &(VkSemaphoreCreateInfo){VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &timeline}, NULL, &q->done),
        err);
}

static puna_traits traits_of(const puna_device *device) { return puna_vulkan_of(device)->traits; }

const puna_driver puna_backend_module = {
    .backend = PUNA_COMPUTE_BACKEND("vulkan", puna_vulkan_devices),
    .traits = traits_of,
    .open = open_queue,
    .close = close_queue,
    .allocate = allocate,
    .release = release,
    .copy = copy,
    .launch = launch,
    .submit = submit,
    .wait = wait_for,
    .record = record,
    .stop = stop,
    .replay = replay,
    .forget = forget,
};
