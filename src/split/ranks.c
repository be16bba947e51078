#include "split/ranks.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/affinity.h"
#include "base/system.h"
#include "split/member.h"

/* Open MPI's mpirun, MPICH's, and srun. A batch script has no step. */
static const char *const sizes[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"};
static const char *const ranks[] = {"OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"};

static int announced(const char *const *variables) {
    for (size_t i = 0; i < PUNA_COUNT(sizes); i++) {
        const char *text = puna_environment(sizes[i]) ? puna_environment(variables[i]) : NULL;
        const long number = text ? strtol(text, NULL, 10) : 0;
        if (text) return (int)PUNA_MIN(PUNA_MAX(number, 0), INT32_MAX);
    }
    return 0;
}

int puna_ranks_announced_size(void) { return announced(sizes); }
int puna_ranks_announced_rank(void) { return announced(ranks); }

/* Unasked, mpirun binds each of two ranks to a single core, whatever the machine has. */
static bool is_bound_unasked(void) {
    static const char *const asked[] = {"OMPI_MCA_hwloc_base_binding_policy",
                                        "OMPI_MCA_rmaps_base_mapping_policy",
                                        "OMPI_MCA_hwloc_base_cpu_list",
                                        "OMPI_MCA_hwloc_base_cpu_set",
                                        "OMPI_MCA_orte_rankfile",
                                        "OMPI_MCA_rmaps_base_cpus_per_rank"};
    for (size_t i = 0; i < PUNA_COUNT(asked); i++)
        if (puna_environment(asked[i])) return false;
    return puna_environment("OMPI_MCA_orte_bound_at_launch") != NULL;
}

static puna_status check_size(const puna_share_link *link, puna_error *err) {
    if (link->size > PUNA_MAX_SHARES)
        return puna_fail(err, PUNA_ERR_LIMIT, "a model is split over at most %d ranks", PUNA_MAX_SHARES);
    if (link->size == puna_ranks_announced_size()) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_UNSUPPORTED,
                     "the launcher started %d tasks, but MPI joins %d; use Open MPI's mpirun or srun --mpi=pmix, or "
                     "--split-mode none for tasks that each run alone",
                     puna_ranks_announced_size(), link->size);
}

static puna_status find_module(const puna_mpi **mpi, puna_error *err) {
    const void *symbol;
    const puna_status status = puna_module_find("mpi", PUNA_MPI_SYMBOL, &symbol, err);
    if (status != PUNA_OK) {
        puna_error_advise(err, "install Open MPI and build again, or give --split-mode none for tasks that run alone");
        return status;
    }
    *mpi = symbol;
    if (strcmp((*mpi)->version, puna_version()) == 0) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_UNSUPPORTED, "the mpi module comes from Puna %.20s, not %s; reinstall both",
                     (*mpi)->version, puna_version());
}

puna_status puna_ranks_join(const puna_ranks_options *options, int threads, puna_ranks *job, puna_error *err) {
    *job = (puna_ranks){0};
    PUNA_TRY(find_module(&job->mpi, err));
    /* The numbers change with the structs that travel, and with the order of bytes. */
    char build[PUNA_BUILD_NAME_BYTES] = {0};
    snprintf(build, sizeof build, "%.20s (interface %d.%zu.%d)", puna_version(), PUNA_BACKEND_ABI,
             sizeof(puna_order) + sizeof(puna_answer) + sizeof(puna_batch) + sizeof(puna_batch_run),
             *(const uint8_t *)&(const int){1});
    PUNA_TRY(job->mpi->join(build, options, &job->link, err));
    const puna_status status = check_size(job->link, err);
    if (status == PUNA_OK) {
        job->threads = puna_claim_cores(job->link->local_size, threads, is_bound_unasked());
    } else {
        job->mpi->leave(job->link);
        job->link = NULL;
    }
    return status;
}

puna_status puna_ranks_follow(const puna_ranks *job, const puna_network *network, const puna_error *no_network,
                              puna_error *err) {
    const puna_member_setup setup = {
        .link = job->link, .network = network, .no_network = no_network, .threads = job->threads, .is_rank = true};
    return puna_member_follow(&(puna_member){setup}, err);
}

void puna_ranks_hurry(const puna_ranks *job) { job->mpi->hurry(job->link); }

void puna_ranks_leave(puna_ranks *job) {
    if (!job->link) return;
    if (job->link->rank == 0) puna_dismiss_followers(job->link);
    job->mpi->leave(job->link);
    job->link = NULL;
}

void puna_ranks_abort(const puna_ranks *job) { job->mpi->abort(); }
