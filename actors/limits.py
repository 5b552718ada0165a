"""Every bound on size and repetition. `docs/limits.md` says what happens at each."""

ID_CHARS = 512
MESSAGE_CHARS = 10_000_000
REPLY_CHARS = 10_000_000
CALLS_PER_REPLY = 256  # the rules' work grows with the square of this, in a shared actor
TOOL_RESULT_CHARS = 100_000
PROGRESS_NOTE_CHARS = 10_000
UNSENT_PROGRESS_NOTES = 1000
ARGUMENT_DEPTH = 64
WAITING_INPUTS = 1000  # queued turns, and apart from them steered and injected messages
TOOL_THREADS = 1024
DEDICATED_ACTORS = 32

LOAD_ATTEMPTS = 3  # in a row, when importing an agent's modules kills its process
MODEL_ATTEMPTS = 10  # at one step, when the agent's process keeps dying under it
LOSSES_BEFORE_ISOLATION = 2
TOOL_CRASHES = 2  # of a process that ran only this call
TOOL_ATTEMPTS = 10  # at an idempotent call, however each was cut off
