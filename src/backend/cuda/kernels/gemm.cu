/* Products with many tokens, for batches, prompts and groups of experts alike.
 *
 * Each warp decodes one strip in registers and multiplies it by up to 128 tokens, whose panels the block shares. A
 * stage of the pipeline is one or two tiles across. Every warp fetches its own weights, and the last one to leave a
 * stage fetches the next tokens, so no warp ever waits for another. */
#include "backend/cuda/kernels/product.cuh"

namespace {

constexpr int MAX_WARPS = 16, MAX_STAGES = 8, MAX_SPAN = 128;
constexpr int TILE_PANELS = PUNA_CUDA_TILE_COLS / PUNA_CUDA_PANEL_COLS, PANEL_STEPS = TILE_STEPS / TILE_PANELS;
constexpr int SLOT_BYTES = PUNA_CUDA_PANEL_COLS * sizeof(half);
/* Blocks that run together cover this many spans, so that weights and tokens both stay in the L2 cache. */
constexpr int SPANS_TOGETHER = 8;

struct Plan {
    int warps, stages;
    int weight_bytes; /* of one warp's stage */
    int n_spans;
    int splits; /* of the columns. With several, blocks leave partial sums */
    int pairs;  /* of rows, in all parts */
    int codebook_bytes;
};

struct alignas(16) Control {
    Gate gates[MAX_STAGES];
    unsigned departures[MAX_STAGES];
    float units[MAX_SPAN];
};

/* With few tokens a tile is so little work that the pipeline's own instructions count. */
__host__ __device__ constexpr int stage_tiles(int span) { return span <= 32 ? 2 : 1; }

template <int SPAN> struct Pipeline {
    static constexpr int TILES = stage_tiles(SPAN), PANEL_BYTES = SPAN * SLOT_BYTES,
                         TOKEN_BYTES = TILES * TILE_PANELS * PANEL_BYTES;

    const Plan &plan;
    const puna_cuda_panels &in;
    const puna_cuda_span span;
    const puna_cuda_matrix &matrix;
    const uint8_t *strip;
    const int warp, first_k, end_k;

    /* Shared memory holds every stage's tokens, then every stage's weights, then the controls and the codebook. */
    DEVICE uint8_t *tokens(int stage) const { return launch_shared + stage * TOKEN_BYTES; }
    DEVICE uint8_t *weights(int stage, int of_warp) const {
        return tokens(plan.stages) + (stage * plan.warps + of_warp) * plan.weight_bytes;
    }
    DEVICE Control &control() const { return *(Control *)weights(plan.stages, 0); }
    DEVICE uint8_t *codebook() const { return (uint8_t *)(&control() + 1); }
    DEVICE int tiles_from(int k) const { return TILES == 1 ? 1 : min(TILES, end_k - k); }

    DEVICE void fetch_weights(Spans spans, int stage, int k) const {
        control().gates[stage].deliver(weights(stage, warp), strip + (uint32_t)spans.offset(k),
                                       spans.bytes(tiles_from(k)), plan.n_spans == 1);
    }

    DEVICE void fetch_tokens(int stage, int k) const {
        Gate &gate = control().gates[stage];
        const size_t step = (size_t)in.slots * PUNA_CUDA_PANEL_COLS;
        const uint16_t *from = in.halves + k * TILE_PANELS * step + (size_t)span.first_slot * PUNA_CUDA_PANEL_COLS;
        if (in.slots == SPAN && span.first_slot == 0)
            return gate.deliver(tokens(stage), from, tiles_from(k) * TILE_PANELS * PANEL_BYTES, false);
#pragma unroll 2
        for (int i = 0; i < tiles_from(k) * TILE_PANELS; i++)
            gate.copy(tokens(stage) + i * PANEL_BYTES, from + i * step, span.slots * SLOT_BYTES, false);
        gate.seal();
    }

    DEVICE void start() const {
        const int stages = min(plan.stages, ceil_div(end_k - first_k, TILES));
#pragma unroll 1
        for (int stage = 0; stage < stages; stage++) fetch_weights(spans_of(matrix), stage, first_k + stage * TILES);
        await_inputs();
        admit_next();
        if (warp < stages) fetch_tokens(warp, first_k + warp * TILES);
        if (threadIdx.x < span.slots) control().units[threadIdx.x] = in.units[span.first_slot + threadIdx.x];
    }

    DEVICE void refill(Spans spans, int stage, int k) const {
        const unsigned before = count_warp(&control().departures[stage]);
        fetch_weights(spans, stage, k);
        if ((from_lane(before, 0) + 1 & plan.warps - 1) == 0) fetch_tokens(stage, k);
    }

    template <class T> static DEVICE void multiply_tile(Sums (&sums)[SPAN / 8], const T &tile, uint32_t panels) {
        Fragment decoded[TILE_PANELS][PANEL_STEPS];
#pragma unroll
        for (int panel = 0; panel < TILE_PANELS; panel++) {
#pragma unroll
            for (int step = 0; step < PANEL_STEPS; step++)
                decode(tile, decoded[panel][step], panel * PANEL_STEPS + step);
            pin(decoded[panel]);
            begin_products();
#pragma unroll
            for (int step = 0; step < PANEL_STEPS; step++)
                multiply_panel<PANEL_COLUMNS>(sums, decoded[panel][step], panels + panel * PANEL_BYTES, step);
            end_products();
        }
    }

    /* `multiply` gets a stage's weights, the index of its first tile, and its panels. */
    template <class Multiply> DEVICE void each_stage(Spans spans, Multiply multiply) const {
        int stage = 0, round = 0;
#pragma unroll 1
        for (int k = first_k; k < end_k; k += TILES) {
            control().gates[stage].wait(round);
            multiply(weights(stage, warp), k, shared_address(tokens(stage)));
            if (k + plan.stages * TILES < end_k) refill(spans, stage, k + plan.stages * TILES);
            if (++stage == plan.stages) stage = 0, round++;
        }
    }

    static DEVICE void apply_units(Sums (&sums)[SPAN / 8], float2 units) {
#pragma unroll
        for (int i = 0; i < SPAN / 2; i++) sums[i / 4][i % 4] *= i & 2 ? units.y : units.x;
    }

    template <class T> DEVICE void run_plain(Sums (&sums)[SPAN / 8]) const {
        const int lane = threadIdx.x % WARP;
        T tile;
        each_stage(spans_of<T>(), [&](const uint8_t *own, int k, uint32_t panels) {
            tile.load(own, TILES == 1 ? k : 0, lane);
            multiply_tile(sums, tile, panels);
            if constexpr (TILES == 2) {
                /* Only blocks of 256 columns are sure to have a second tile. */
                if constexpr (!T::HEADER_BYTES) await_products(), pin(sums);
                if (T::HEADER_BYTES || k + 1 < end_k) {
                    tile.load(own + T::BYTES, 1, lane);
                    multiply_tile(sums, tile, panels + TILE_PANELS * PANEL_BYTES);
                }
            }
            await_products();
            pin(sums);
        });
        if constexpr (T::BITS == 16) {
            tile.load(weights(0, warp), 0, lane);
            apply_units(sums, {tile.scales.unit(0), tile.scales.unit(1)});
        }
    }

    /* One loop serves all coded formats, which keeps the build short. */
    DEVICE void run_coded(Sums (&sums)[SPAN / 8]) const {
        const int lane = threadIdx.x % WARP;
        const puna_type format = matrix.format;
        const Spans spans = spans_of(matrix);
        const auto unreachable = [] { __builtin_unreachable(); };
        each_stage(spans, [&](const uint8_t *own, int k, uint32_t panels) {
#pragma unroll 1
            for (int i = 0; i < tiles_from(k); i++, own += spans.tile_bytes, panels += TILE_PANELS * PANEL_BYTES) {
                CodedTile tile;
                with_coded(
                    format, [&](auto tag) { tile.load<TYPE_OF(tag)>(own, k + i, lane, codebook()); }, unreachable);
                multiply_tile(sums, tile, panels);
                await_products();
                pin(sums);
            }
        });
        /* The first stage still holds a tile. No format with a header keeps its unit there. */
        float2 units;
        const auto read_units = [&](auto tag) {
            using Format = TYPE_OF(tag);
            Packed rows[2];
            Format::load(weights(0, warp), 0, lane, rows);
            units = {Format::unit(rows[0].base), Format::unit(rows[1].base)};
        };
        with_coded(format, read_units, unreachable);
        apply_units(sums, units);
    }
};

DEVICE float2 *partial_sums(const puna_cuda_gemm_args &args, const Plan &plan, int split, int slot) {
    return (float2 *)args.partials + ((size_t)split * args.tokens + slot) * plan.pairs;
}

template <int SPAN>
__global__ void __launch_bounds__(MAX_WARPS *WARP, 1)
    gemm_kernel(const __grid_constant__ puna_cuda_gemm_args args, const __grid_constant__ Plan plan) {
    const int split = blockIdx.z % plan.splits, index = blockIdx.z / plan.splits * gridDim.x + blockIdx.x;
    if (index >= plan.n_spans) return;
    puna_cuda_span span = {0, index * SPAN, min(SPAN, args.tokens - index * SPAN)};
    if (args.spans) {
        await_inputs();
        const puna_cuda_span own = args.spans[index];
        span = {from_lane(own.expert, 0), from_lane(own.first_slot, 0), from_lane(own.slots, 0)};
        if (span.slots == 0) return;
    }
    int head_slot = 0; /* the head's first */
    if (args.heads) {
        const int head_spans = plan.n_spans / args.heads, head = index / head_spans, token = index % head_spans * SPAN;
        head_slot = head * (args.in.slots / args.heads);
        span = {head, head_slot + token, min(SPAN, args.tokens - token)};
    }

    const Share share = share_of_block(args.product, blockIdx.y, plan.warps);
    const puna_cuda_part &part = args.product.parts[share.part];
    /* Warps past a part's end repeat its last strip, since four must multiply together. */
    const int warp = warp_id(), strip = share.first_strip + min(warp, share.strips - 1);
    const int tiles = tiles_across(part.matrix.cols);
    const uint8_t *weights =
        part.matrix.tiles + ((size_t)span.expert * part.matrix.strips + strip) * part.matrix.strip_bytes;
    const auto first_tile = [&](int of_split) {
        return min(tiles, ceil_div(tiles, stage_tiles(SPAN)) * of_split / plan.splits * stage_tiles(SPAN));
    };
    const Pipeline<SPAN> pipeline = {
        plan, args.in, span, part.matrix, weights, warp, first_tile(split), first_tile(split + 1)};
    if (threadIdx.x < plan.stages) {
        pipeline.control().gates[threadIdx.x].init(plan.warps + 1);
        pipeline.control().departures[threadIdx.x] = 0;
    }
    copy_codebook(part.matrix, pipeline.codebook(), plan.warps * WARP);
    __syncthreads();

    Sums sums[SPAN / 8] = {};
    pipeline.start();
    if (is_coded(part.matrix.format))
        pipeline.run_coded(sums);
    else
        with_tile(part.matrix.format, [&](auto tag) { pipeline.template run_plain<TYPE_OF(tag)>(sums); });
    __syncthreads();
    if (warp >= share.strips) return;

    const int first = 2 * (lane_id() % 4);
    Results<SPAN / 4> results = {{},
                                 strip * STRIP_PAIRS + lane_id() / 4,
                                 span.first_slot - head_slot + first,
                                 span.slots - first,
                                 pipeline.control().units + first};
#pragma unroll
    for (int i = 0; i < SPAN / 4; i++) results.sums[i] = {sums[i / 2][i % 2], sums[i / 2][2 + i % 2]};
    const int first_output = args.heads ? span.expert * (args.product.out_width / args.heads) : part.first_output;
    if (plan.splits == 1) return emit(args.product, part, span.expert, first_output, results);
    float2 *partial =
        partial_sums(args, plan, split, results.first_slot) + share.strips_before * STRIP_PAIRS + results.pair;
    results.each([&](float2 sum, int token) { partial[token * plan.pairs] = sum; });
}

/* A thread takes one token's pair of rows. */
__global__ void add_splits_kernel(const __grid_constant__ puna_cuda_gemm_args args, const __grid_constant__ Plan plan) {
    admit_next();
    const int pair = blockIdx.x * blockDim.x + threadIdx.x, slot = blockIdx.y;
    if (pair >= plan.pairs) return;
    const Share share = share_of_block(args.product, pair / STRIP_PAIRS, 1);
    await_inputs();
    const float unit = args.in.units[slot];
    Results<1> results = {{}, pair - share.strips_before * STRIP_PAIRS, slot, 1, &unit};
#pragma unroll 8
    for (int split = 0; split < plan.splits; split++) {
        const float2 sum = partial_sums(args, plan, split, slot)[pair];
        results.sums[0].x += sum.x, results.sums[0].y += sum.y;
    }
    const puna_cuda_part &part = args.product.parts[share.part];
    emit(args.product, part, 0, part.first_output, results);
}

/* A warp takes one head of one token. */
__global__ void fill_head_panels_kernel(puna_cuda_operands io, int heads, int rows, int cols, puna_cuda_panels out) {
    admit_next();
    const int token = blockIdx.x, head = blockIdx.y * (blockDim.x / WARP) + threadIdx.x / WARP, lane = lane_id();
    const int in_size = io.in_width / heads, slot = head * (out.slots / heads) + token;
    const float *in = io.in + (size_t)token * io.in_width + head * in_size;
    await_inputs();
    if (head >= heads) return;
    float largest = 0;
#pragma unroll 4
    for (int col = lane; col < cols; col += WARP) largest = fmaxf(largest, fabsf(in[col]));
    const float unit = unit_for(lanes_max(largest)), inverse = 1 / unit;
    const auto scaled = [&](int col) { return col < cols ? in[col] * inverse : 0; };
#pragma unroll 2
    for (int place = 2 * lane; place < PUNA_ROUND_UP(cols, PUNA_CUDA_TILE_COLS); place += 2 * WARP) {
        const int col = column_at_place(place);
        *(uint32_t *)panel_element(out, slot, place) = pack_halves(scaled(col), scaled(col + 1));
    }
    if (lane == 0) out.units[slot] = unit;
    float *rest = io.out + (size_t)token * io.out_width + head * (io.out_width / heads) + rows;
    for (int i = lane; cols + i < in_size; i += WARP) rest[i] = in[cols + i];
}

/* ---- Planning ---- */

size_t stage_bytes(const Plan &plan, int span) {
    return stage_tiles(span) * TILE_PANELS * span * SLOT_BYTES + plan.warps * plan.weight_bytes;
}

int stages_within(const Plan &plan, int span, size_t bytes) {
    return (int)((bytes - sizeof(Control) - plan.codebook_bytes) / stage_bytes(plan, span));
}

/* Enough blocks to fill the device, each with a few tiles to itself. */
int choose_splits(const puna_cuda_queue &queue, const puna_cuda_gemm_args &args, const Plan &plan, int blocks) {
    if (args.spans || args.heads) return 1;
    const int wanted = queue.processors * (args.span_slots < MAX_SPAN ? 2 : 1) / blocks;
    const size_t room = PUNA_CUDA_PARTIAL_FLOATS / ((size_t)args.tokens * plan.pairs * 2);
    return max(1, min(min(wanted, (int)room), tiles_across(args.product.parts[0].matrix.cols) / 2));
}

/* Whether a row of partial sums lines up with the outputs, and puna_cuda_terms can say all that follows. */
bool is_plain_sum(const puna_cuda_product &product) {
    for (int i = 0; i < product.n_parts; i++) {
        const puna_cuda_part &part = product.parts[i];
        if (part.matrix.gated || puna_cuda_is_scaled(&part) ||
            (product.n_parts > 1 && (part.bias || part.matrix.rows % PUNA_CUDA_STRIP_ROWS)))
            return false;
    }
    return product.gating.act == PUNA_ACT_NONE;
}

Plan make_plan(const puna_cuda_queue &queue, const puna_cuda_gemm_args &args) {
    const int span = args.span_slots;
    Plan plan = {};
    for (int i = 0; i < args.product.n_parts; i++) {
        const puna_cuda_matrix &matrix = args.product.parts[i].matrix;
        plan.weight_bytes = max(plan.weight_bytes, spans_of(matrix).bytes(stage_tiles(span)));
        plan.codebook_bytes = max(plan.codebook_bytes, (int)matrix.codebook_bytes);
    }
    plan.n_spans = args.spans ? args.n_spans : max(args.heads, 1) * ceil_div(args.tokens, span);
    plan.pairs = count_blocks(args.product, 1) * STRIP_PAIRS;

    /* Larger blocks read the tokens fewer times. */
    plan.warps = MAX_WARPS;
    const bool plenty = count_blocks(args.product, MAX_WARPS) * plan.n_spans * 100 >= queue.processors * 70 &&
                        plan.pairs > MAX_WARPS / 2 * STRIP_PAIRS;
    if (span < MAX_SPAN || !plenty || stages_within(plan, span, queue.shared_bytes) < 3) plan.warps /= 2;

    const int blocks = count_blocks(args.product, plan.warps) * plan.n_spans;
    plan.splits = choose_splits(queue, args, plan, blocks);
    const bool two_together = plan.warps < MAX_WARPS && (span < MAX_SPAN || blocks * plan.splits > queue.processors);
    plan.stages = stages_within(plan, span, queue.shared_bytes / 2 - 1024);
    if (!two_together || plan.stages < 2) plan.stages = stages_within(plan, span, queue.shared_bytes);
    plan.stages = min(plan.stages, MAX_STAGES);
    return plan;
}

} // namespace

void puna_cuda_fill_head_panels(puna_cuda_queue *queue, const puna_cuda_operands *io, const puna_cuda_gemm_args *args) {
    constexpr int WARPS = 8;
    const puna_cuda_matrix &matrix = args->product.parts[0].matrix;
    launch(queue, fill_head_panels_kernel, {dim3(io->rows, ceil_div(args->heads, WARPS)), WARPS * WARP}, *io,
           args->heads, matrix.rows, matrix.cols, args->in);
}

int puna_cuda_gemm_span(const puna_cuda_queue *queue, int tokens) {
    if (queue->shared_bytes <= 64 << 10) return MAX_SPAN / 2; /* two tiles of F16 for each warp would not fit */
    int span = 16;
    while (span < tokens && span < MAX_SPAN) span *= 2;
    return span;
}

void puna_cuda_gemm(puna_cuda_queue *queue, const puna_cuda_gemm_args *args, puna_cuda_terms *left) {
    const Plan plan = make_plan(*queue, *args);
    const int span = args->span_slots, together = min(plan.n_spans, args->spans ? 1 : SPANS_TOGETHER);
    const dim3 blocks(together, count_blocks(args->product, plan.warps),
                      ceil_div(plan.n_spans, together) * plan.splits);
    const auto kernel = span == 16   ? gemm_kernel<16>
                        : span == 32 ? gemm_kernel<32>
                        : span == 64 ? gemm_kernel<64>
                                     : gemm_kernel<128>;
    const size_t shared_bytes = plan.stages * stage_bytes(plan, span) + sizeof(Control) + plan.codebook_bytes;
    launch(queue, kernel, {blocks, dim3(plan.warps * WARP), shared_bytes}, *args, plan);
    const puna_cuda_product &product = args->product;
    if (plan.splits > 1 && left && is_plain_sum(product))
        *left = {args->partials, 2 * plan.pairs, plan.splits,           args->tokens,
                 nullptr,        args->in.units, product.parts[0].bias, product.residual};
    else if (plan.splits > 1)
        launch(queue, add_splits_kernel, {dim3(ceil_div(plan.pairs, 256), args->tokens), 256}, *args, plan);
}
