/* The bookkeeping of the paged cache: which pages each sequence holds. The back ends hold what is in them.
 * Only creation allocates.
 *
 * A page that is shared, or that lies in host RAM, is copied before a sequence writes to it. A recurrent state is such
 * a page, so a checkpoint or a fork only takes hold of it. */
#pragma once

#include "base/fingerprint.h"
#include "graph/batch.h"

typedef struct puna_cache puna_cache;

typedef struct {
    int n_groups;
    int32_t pages[PUNA_MAX_CACHE_GROUPS];
    /* Pages in host RAM, to which others are evicted. Their ids follow those of the group's other pages. */
    int32_t ram_pages[PUNA_MAX_CACHE_GROUPS];
    int32_t window[PUNA_MAX_CACHE_GROUPS]; /* zero: all tokens */
    bool recurrent[PUNA_MAX_CACHE_GROUPS]; /* all such groups have equally many pages, and use them alike */
    int32_t context;                       /* most tokens in a sequence */
    int32_t checkpoints;                   /* most recurrent states along one text; one may always stay */
    bool ram_is_near;                      /* so that even a passing checkpoint is worth copying there */
    void (*copy_page)(void *user, int group, int32_t from, int32_t to);
    void *user;
} puna_cache_options;

typedef struct {
    int32_t length;                        /* tokens that are stored */
    int32_t n_pages;                       /* entries in each table */
    int32_t *pages[PUNA_MAX_CACHE_GROUPS]; /* by group that is not recurrent; -1 where a page has left the window */
    int32_t state;                         /* the page of the recurrent groups, or -1 */
    int32_t saved_state;                   /* one to go back to, or -1 */
    /* Names what changes the weights for this sequence: its adapters and their scales. Zeroed: nothing does. Set it
     * while the sequence is empty. Only sequences of one variant share pages. */
    puna_fingerprint variant;
} puna_sequence;

/* What stands for a row of embeddings among a sequence's tokens: a negative number, so that the rows of a span spell
 * out its fingerprint. That must cover all that decides the rows and their positions. */
static inline puna_token puna_media_token(puna_fingerprint span, int32_t row) {
    PUNA_FINGERPRINT_ADD(&span, row);
    return -1 - (puna_token)(span.low & INT32_MAX);
}

static inline int32_t puna_pages_for(int32_t tokens) { return (tokens + PUNA_PAGE_TOKENS - 1) / PUNA_PAGE_TOKENS; }

/* NULL when out of memory. */
puna_cache *puna_cache_create(const puna_cache_options *options);
void puna_cache_free(puna_cache *cache);

/* An empty sequence that may grow to `capacity` tokens; false when out of memory. Freeing releases no pages. */
bool puna_sequence_init(puna_sequence *sequence, int n_groups, int32_t capacity);
void puna_sequence_free(puna_sequence *sequence);

bool puna_cache_is_recurrent(const puna_cache *cache);
/* Points the run at the sequence's pages. */
void puna_cache_describe(const puna_cache *cache, const puna_sequence *sequence, puna_batch_run *run);

/* Starts an empty sequence with as many of these tokens as it can go on from. Returns how many the prefix tree knows,
 * which is more where a window or a recurrent state is missing. */
int32_t puna_cache_reuse(puna_cache *cache, puna_sequence *sequence, const puna_token *tokens, int32_t count);
/* Offers the sequence's tokens to later calls of puna_cache_reuse. */
void puna_cache_publish(puna_cache *cache, const puna_sequence *sequence, const puna_token *tokens);

/* A prefix can be reused only while the window at its end is whole. This makes a checkpoint of the window of the token
 * at `index`. Call it while the sequence holds those pages. */
void puna_cache_keep_window(puna_cache *cache, const puna_sequence *sequence, int32_t index);
/* Publishes the sequence with a checkpoint of its recurrent state, if it has one. Of two checkpoints in one page of
 * tokens the earlier stays. One that is not lasting is only passing, and the first to go. */
void puna_cache_keep_state(puna_cache *cache, const puna_sequence *sequence, const puna_token *tokens, bool is_lasting);
/* Says that the reply to a user starts after these tokens. The user's next message may drop all reasoning from there
 * on, so the checkpoint that serves them outlasts those of any number of tool calls. */
void puna_cache_mark_turn(puna_cache *cache, puna_fingerprint variant, const puna_token *tokens, int32_t count);
/* Empties the prefix tree. */
void puna_cache_forget(puna_cache *cache);

/* Starts an empty sequence as a copy of another, sharing its pages. */
void puna_cache_fork(puna_cache *cache, puna_sequence *sequence, const puna_sequence *from);

/* Whether the sequence could now grow to `length`, at most `step` tokens at a time, with no other giving way. */
bool puna_cache_has_room(const puna_cache *cache, const puna_sequence *sequence, int32_t length, int32_t step);
/* Makes the slots of `count` more tokens writable, evicting from the prefix tree as needed. False if pages run out. */
bool puna_cache_reserve(puna_cache *cache, puna_sequence *sequence, int32_t count);
/* Counts reserved slots as written. If `tokens` is given, the pages now full are published. Pages that have left a
 * window are released. */
void puna_cache_advance(puna_cache *cache, puna_sequence *sequence, int32_t count, const puna_token *tokens);
/* Cuts the sequence back to `length`, which for zero releases every page. False, with nothing changed, if a window
 * or a recurrent state has moved past what that needs. */
bool puna_cache_rollback(puna_cache *cache, puna_sequence *sequence, int32_t length);

/* Keeps the recurrent state as it is now, so that the next reservation copies it. Does nothing if one is kept. */
void puna_cache_save_state(puna_cache *cache, puna_sequence *sequence);
/* Lets go of the saved state, or goes back to it. The sequence must not have advanced since. */
void puna_cache_settle_state(puna_cache *cache, puna_sequence *sequence, bool goes_back);

/* Pages on the devices that sequences hold, in all groups. */
int32_t puna_cache_active_pages(const puna_cache *cache);
