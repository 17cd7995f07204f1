/* snapshots.h: chooses the positions at which a job's sequence keeps snapshots (see sequence.h), and which of them give
 * way when memory is short. For the executor's thread. */
#pragma once

#include "executor/job.h"

/* A shared prefix of fewer tokens is not worth a fork. */
enum { WORTH_SHARING = 32 };

/* Chooses for a job whose sequence is new or newly forked. Another prompt shares its first `common` tokens. */
void snapshots_plan(const struct job *job, int common);

/* Has a running sequence keep a snapshot where another prompt diverges from it, if that is still well ahead. */
void snapshots_add_shared(struct sequence *sequence, int common);

/* Moves the reply's snapshot up, if its text has grown enough. Call it after each pass of a job that goes on. */
void snapshots_follow_reply(struct job *job);

/* Whether a prompt that shares `common` tokens with the sequence diverges inside its reply. The client has then written
 * the reply back a little differently, and no later prompt will diverge there. */
bool snapshots_is_in_reply(const struct sequence *sequence, int common);

/* Gives up the spare snapshots of one sequence of the job's model. False if there are none. */
bool snapshots_drop_spare(struct job *job, const struct jobs *started);

/* Each gives up one snapshot, and returns false if it cannot. snapshots_drop_extra() takes an extra one from the job,
 * or from any of the `started` jobs of its model. snapshots_drop_own() takes any of the job's own. */
bool snapshots_drop_extra(struct job *job, const struct jobs *started);
bool snapshots_drop_own(struct job *job, const struct jobs *started);
