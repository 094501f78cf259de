"""The limits that apply where no scope sets one. The runtime enforces them and `edgewise check` counts on them."""

CALLS = 200  # billable model calls in a run
TURNS = 20  # in one agent call
TOOL_CALLS = 1000  # in a run
INPUT_TOKENS = 128_000  # in one model call
OUTPUT_TOKENS = 4096  # in one model call
SECONDS = 3600.0  # of a run, not counting suspension
ATTEMPTS = 4  # billable calls in one turn, shared by repairs, retries and fallbacks

TOOL_TIMEOUT = 300.0  # seconds
RESULT_CHARS = 20_000  # of one tool result, as a model sees it
