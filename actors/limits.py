"""Every bound on size and repetition. `docs/limits.md` says what happens at each."""

ID_CHARS = 512
MESSAGE_CHARS = 10_000_000
PARTS = 1000  # of one message
MEDIA_BYTES = 32 * 2**20  # in one message or result
REPLY_CHARS = 10_000_000
CALLS_PER_REPLY = 256  # the rules' work grows with the square of this, in a shared actor
TOOL_RESULT_CHARS = 100_000
PROGRESS_NOTE_CHARS = 10_000
UNSENT_PROGRESS_NOTES = 1000
ARGUMENT_DEPTH = 64
WAITING_INPUTS = 1000  # queued turns, and apart from them steered and injected messages
SESSION_RULES = 1000
CUSTOM_EVENT_CHARS = 1_000_000
CUSTOM_EVENTS_PER_CALL = 1000
QUESTIONS_PER_CALL = 100
TOOL_THREADS = 1024
DEDICATED_ACTORS = 32

HOOK_SECONDS = 300  # also of instructions, dependencies and other code around a call
RETRY_AFTER_SECONDS = 3600
UNWIND_SECONDS = 0.2  # for a cancelled tool to end, before it counts as still running
CLOSE_SECONDS = 3

LOAD_ATTEMPTS = 3  # in a row, when importing an agent's modules kills its process
MODEL_ATTEMPTS = 10  # at one step, when the agent's process keeps dying under it
LOSSES_BEFORE_ISOLATION = 2
TOOL_CRASHES = 2  # of a process that ran only this call
TOOL_ATTEMPTS = 10  # at an idempotent call, however each was cut off
