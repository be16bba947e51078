/* Pieces that several dialects' requests and replies have in common. */
#pragma once

#include "server/job.h"

/* The name that replies carry. */
json_t *puna_part_model(const puna_server *server);
/* "b10470-puna-0.1.0" */
json_t *puna_part_build(const puna_server *server);
/* Of the embeddings; 0 if the files do not say. */
json_int_t puna_part_width(const puna_network *network);

/* The sums over a job. Copies of a prompt count once. */
typedef struct {
    json_int_t prompt, cached, generated;
} puna_usage;
puna_usage puna_job_usage(const puna_job *job);

json_t *puna_part_timings(const puna_choice *choice);
/* Adds what a stream's event was asked to carry besides text: the prompt's progress, or timings. */
void puna_part_add_reports(json_t **event, const puna_delta *delta);
/* A list of {id, token, bytes, logprob, top_logprobs}. */
json_t *puna_part_scores(const puna_delta *delta);
json_t *puna_part_piece(const puna_server *server, puna_token token);

/* A call's arguments as an object. */
json_t *puna_part_arguments(const puna_chat_call *call);
/* An item of OpenAI's "tool_calls", or of its "tools". Each argument is borrowed and may be NULL. */
json_t *puna_part_call(json_t *id, json_t *name, json_t *arguments);
json_t *puna_part_tool(const json_t *tool, const char *schema_key);
/* Takes the content. */
json_t *puna_part_message(const char *role, json_t *content);
/* Appends the "text" of a part that has one, after a line break if there is text already. */
puna_status puna_part_join_text(void *text, json_t *part, puna_error *err);
/* Appends a field that is a string, or a list of such parts. */
puna_status puna_part_read_text(const json_t *object, const char *key, puna_buf *out, puna_error *err);

/* For dialects whose reply is a series of blocks, each of one kind. */
typedef struct {
    void (*open)(puna_job *job, const puna_chat_call *call); /* `call` is NULL unless the block is one */
    void (*add)(puna_job *job, puna_str text);
    void (*close)(puna_job *job, const puna_chat_call *call); /* with the whole text in `job->blocks` */
} puna_block_writer;

void puna_blocks_write(puna_job *job, const puna_block_writer *writer, const puna_delta *delta);
