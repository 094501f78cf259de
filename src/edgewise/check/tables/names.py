"""What `check` knows of ordinary Python: which calls compute, which log, and which touch the world."""

import re

from edgewise.check.tables.patterns import Pattern, words

# Methods of strings, numbers, collections, matches and data models.
DATA_METHODS = frozenset(
    name for kind in (str, bytes, list, dict, set, int, float) for name in dir(kind) if not name.startswith("_")
) | words("""
    group groups groupdict model_dump model_dump_json model_validate model_validate_json model_copy model_json_schema
    dict json to_dict to_json tolist isoformat strftime popleft appendleft get_final_message get_final_response
    get_final_completion final_output_as to_input_list all_messages new_messages most_common total_seconds
""")
SAME_TEXT = words("strip lstrip rstrip lower upper casefold title capitalize copy model_dump to_dict dict")
ADDS_ONE = Pattern(r"append(?:left)?$|add$|insert$|put(?:_nowait)?$|push$|add_\w*message$")
ADDS_MANY = words("extend update extendleft add_messages")
ADDS_TO_FIRST = words("heapq.heappush bisect.insort bisect.insort_left bisect.insort_right")

LOGGING_ROOTS = words("""
    logging warnings traceback pprint rich loguru structlog logfire streamlit colorama termcolor tqdm IPython click
    typer opentelemetry langfuse wandb gradio chainlit matplotlib
""")
LOGGING = Pattern(
    r"(?:^|[._])(?:log|logs|logger|logging|console|stdout|stderr|span|tracer|printer|progress|pbar|ui)[._]"
    r"|(?:^|[._])(?:\w*print\w*|log|debug|info|warn|warning|error|exception|critical|echo|display|show|render|markdown"
    r"|flush|close|sleep|emit)(?:_\w+)?$",
    re.IGNORECASE,
)
# A project's function with no effect of its own is a step that a model can pick, unless it is named as a helper.
HELPER = Pattern(
    r"^_(?!handle|execute|run|call|do|dispatch|tool)|^<lambda>$|(?:^|_)(?:format|parse|extract|clean|strip|normali[sz]e"
    r"|saniti[sz]e|truncate|pretty|seriali[sz]e|deseriali[sz]e|to|as|is|has|build|make|wrap|escape|fix|repair|validate"
    r"|count|merge|dedupe|deduplicate|remove|append|encode|decode|split|color|callback|prompt|message|messages"
    r"|history|str|text|json|usage|cost|tokens)(?:_|$)"
)
CALLBACK = Pattern(r"callback|^on_|stream_handler|listener|hook$|^cb$")
PARSES = Pattern(r"parse|extract|load|decode|clean|strip|repair|fix|validate|split|normali|format|^(?:to|as|is|has)_")
PURE_PACKAGES = words(
    "pydantic numpy pandas yaml json5 json_repair orjson tiktoken jinja2 dotenv typing_extensions bs4"
)
PERSON = Pattern(
    r"(?:^|\.)(?:input|ainput|raw_input|getpass|chat_input|text_input|interrupt|prompt_async|receive_text|receive_json"
    r"|(?:Prompt|Confirm|IntPrompt)\.ask|(?:click|typer|prompt_toolkit|session|PromptSession)\.(?:prompt|confirm)"
    r"|stdin\.readline|questionary\.\w+)$"
)
EXECUTES = Pattern(r"^(?:builtins\.(?:exec|eval)|subprocess\.\w+|os\.(?:system|popen)|asyncio\.create_subprocess\w+)$")
EXITS = words("sys.exit builtins.exit builtins.quit os._exit")

# What breaks replay when a flow's own body does it.
CLOCK = Pattern(
    r"^(?:time\.(?:time|monotonic|perf_counter|process_time)(?:_ns)?|time\.sleep"
    r"|datetime\.(?:datetime\.(?:now|utcnow|today)|date\.today))$"
)
RANDOM = Pattern(r"^(?:random\.(?!seed$)[a-z]\w+|secrets\.\w+|uuid\.uuid[1467]|os\.urandom|numpy\.random\.[a-z]\w+)$")
IO = Pattern(
    r"^(?:builtins\.(?:open|input)|io\.open|(?:subprocess|shutil|socket|smtplib|ftplib|glob|webbrowser)\.[\w.]+"
    r"|urllib\.request\.url\w+|http\.client\.[\w.]+|sqlite3\.[\w.]*(?:connect|execute\w*|commit)"
    r"|os\.(?:system|popen|remove|unlink|rename|replace|mkdir|makedirs|rmdir|listdir|scandir|walk|stat|path\.exists)"
    r"|asyncio\.(?:create_subprocess\w+|open_connection)"
    r"|pathlib\.[\w.]*\.(?:read_\w+|write_\w+|open|unlink|mkdir|touch|rename|exists|iterdir|r?glob|stat)"
    r"|pandas\.read_\w+"
    r"|(?:requests|httpx|aiohttp|urllib3|boto3|psycopg2?|asyncpg|aiosqlite|aiofiles|redis|pymongo|stripe)"
    r"\.(?:[\w.]*\.)?(?!json$|raise_for_status$)[a-z]\w*)$"
)

# Library functions that call the function that they are given: once, or once for each item.
CALLS_ONCE = words("submit to_thread run_in_executor run_sync Thread Process start_soon add_task run apply_async")
CALLS_EACH = words("map imap imap_unordered starmap filter")
# These hand back their first argument, or a view of it that is no longer.
PASSES_THROUGH = words("""
    builtins.list builtins.tuple builtins.set builtins.frozenset builtins.sorted builtins.reversed builtins.iter
    copy.copy copy.deepcopy collections.deque tqdm.tqdm tqdm.auto.tqdm rich.progress.track asyncio.run
    asyncio.create_task asyncio.ensure_future asyncio.wait_for asyncio.shield asyncio.as_completed textwrap.dedent
    inspect.cleandoc concurrent.futures.as_completed contextlib.aclosing contextlib.closing
""")
SWALLOWS = Pattern(r"\.(?:suppress|raises)$|^(?:tenacity|stamina)\.")  # context managers that stop an exception
RETRY_DECORATOR = Pattern(r"retry|backoff", re.IGNORECASE)
