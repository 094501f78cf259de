"""What `check` knows of other SDKs. To teach it one more, add rows here."""

import re
from typing import NamedTuple

from edgewise.check.tables.patterns import Pattern, words

AGENTS_SDK = "agents"
# Package -> the provider whose prices apply to its model names ("" where the name says, or nothing does).
PROVIDERS = {
    "openai": "openai",
    "anthropic": "anthropic",
    "groq": "groq",
    "google": "google",
    "vertexai": "google",
    "mistralai": "mistral",
    "cohere": "cohere",
    "ollama": "ollama",
    "litellm": "",
    "langchain_openai": "openai",
    "langchain_anthropic": "anthropic",
    "langchain_groq": "groq",
    "langchain_google_genai": "google",
    "langchain_ollama": "ollama",
}
FRAMEWORKS = words("""
    edgewise langgraph pydantic_ai pocketflow smolagents crewai autogen autogen_agentchat llama_index dspy agno
    instructor aisuite deepagents claude_agent_sdk strands swarm
""")


def is_sdk(package: str) -> bool:
    return package in PROVIDERS or package in FRAMEWORKS or package.startswith("langchain")


# Endings that mean a model call on any object, since a client is often passed in with no annotation.
ENDPOINT = Pattern(
    r"(?:^|\.)(?:"
    r"completions(?:\.with_raw_response|\.with_streaming_response)?\.(?:create\w*|parse|stream)"
    r"|responses(?:\.with_raw_response)?\.(?:create|parse|stream)"
    r"|(?:Chat)?Completion\.a?create"
    r"|generate_content(?:_stream|_async)?"
    r"|chat\.(?:complete|complete_async|stream|stream_async|parse)"
    r"|threads\.(?:runs\.(?:create|create_and_poll|stream|submit_tool_outputs\w*)|create_and_run\w*)"
    r"|converse(?:_stream)?|invoke_model(?:_with_response_stream)?|create_chat_completion"
    r")$"
)
# Endings that other libraries share (Twilio has `messages.create`), so the arguments must name a model or messages.
SHARED_ENDPOINT = Pattern(
    r"(?:^|\.)(?:(?<!threads\.)messages(?:\.with_\w+_response)?\.(?:create|stream|parse)|interactions\.create)$"
)
# A request that code makes by hand: the ends of the URLs, and the fields that mark its body.
HTTP_SEND = Pattern(r"(?:^|\.)(?:post|request|stream|Request)$")
HTTP_PATH = Pattern(
    r"/(?:chat/completions|v1/(?:messages|responses|completions)|api/(?:chat|generate))\b|:generateContent"
)
HTTP_PROMPTS = words("messages prompt")
# Calls that fetch a reply which an earlier call paid for.
POLLS = Pattern(r"(?:threads\.runs|responses)\.(?:retrieve|poll)$")
# Calls whose whole input is in their arguments.
STATELESS = Pattern(r"(?:completions|messages|responses)\.\w+$|^(?:ollama|litellm)\.|models\.generate_content")
# Package -> the last names that are model calls in it.
CALLS = {
    "ollama": words("chat generate"),
    "litellm": words("completion acompletion text_completion atext_completion responses aresponses"),
    "google": words("send_message send_message_stream send_message_async"),
    "vertexai": words("send_message send_message_async"),
    "cohere": words("chat chat_stream generate"),
    "instructor": words("create create_partial create_iterable create_with_completion"),
    "transformers": words("generate"),
    "vllm": words("generate chat"),
    "gpt4all": words("generate"),
    "huggingface_hub": words("chat_completion text_generation"),
    "llama_index": words("complete acomplete chat achat stream_chat stream_complete query aquery structured_predict"),
}
MODEL_KEYWORDS = ("model", "model_name", "model_id", "modelId")
OUTPUT_CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "num_predict", "maxTokens", "max_new_tokens")
# Arguments that hold further settings.
SETTINGS = [
    "config",
    "generation_config",
    "options",
    "model_settings",
    "inferenceConfig",
    "usage_limits",
    "automatic_function_calling",
]

# LangChain: the classes that are a model, or a fixed chain around one.
LANGCHAIN_MODEL = Pattern(
    r"\.(?:(?:Azure|Base)?Chat(?!Prompt|Message|Generation|Result)[A-Z]\w*|init_chat_model|\w*LLMs?|(?:Azure)?OpenAI"
    r"|Ollama|Anthropic|GoogleGenerativeAI|HuggingFace(?:Hub|Endpoint|Pipeline)|LlamaCpp|BaseLanguageModel"
    r"|agents\.(?:\w+\.)*create_(?:react|tool_calling|openai_\w+|structured_chat|json_chat|xml)_agent)(?:\.|$)"
)
LANGCHAIN_CHAIN = Pattern(r"\.(?:\w+Chain|RetrievalQA\w*|load_\w+_chain|create_\w+_chain)(?:\.|$)")
RUN = words("invoke ainvoke stream astream astream_events astream_log predict apredict run arun __call__")
RUN_EACH = words("batch abatch")
# Methods that give back the same runnable with more settings.
CONFIGURE = words("""
    bind bind_tools bind_functions with_structured_output with_config with_types with_retry with_fallbacks
    configurable_fields configurable_alternatives with_options clone
""")
REPEATING = words("with_retry with_fallbacks")  # these make an unknown number of calls
PIPES = words("""
    RunnableLambda RunnableParallel RunnableSequence RunnableMap RunnablePassthrough RunnableWithMessageHistory assign
""")
FETCHES = Pattern(r"^langchain.*(?:[rR]etriev|[sS]earch|Loader|\.tools\.|\.utilities\.|[vV]ectorstore)|\.embed")
GRAPHS = words("StateGraph MessageGraph Graph")


class Framework(NamedTuple):
    """A library's own agent loop."""

    package: str
    builders: frozenset[str]  # what makes the agent
    runs: frozenset[str]  # the methods that run it
    caps: tuple[str, ...]  # the settings that state a cap; the first counts model calls if `exact`
    needs_tools: bool = True  # with no tools it is one call
    exact: bool = False


_PYDANTIC_RUNS = words("run run_sync run_stream run_stream_sync run_stream_events iter to_cli to_cli_sync")
PREBUILT_GRAPHS = words("create_react_agent create_agent create_supervisor create_swarm create_deep_agent")
_LANGGRAPH_CAPS = ("recursion_limit", "run_limit", "thread_limit")
AGENTS = (
    Framework("pydantic_ai", words("Agent"), _PYDANTIC_RUNS, ("request_limit", "tool_calls_limit"), exact=True),
    Framework(AGENTS_SDK, words("Agent SandboxAgent"), words("as_tool"), ("max_turns",), exact=True),
    Framework("langgraph", PREBUILT_GRAPHS, RUN, _LANGGRAPH_CAPS, needs_tools=False),
    Framework("langchain", words("create_agent"), RUN, _LANGGRAPH_CAPS),
    Framework("langchain", words("AgentExecutor initialize_agent create_sql_agent"), RUN, ("max_iterations",), False),
    Framework("deepagents", PREBUILT_GRAPHS, RUN, _LANGGRAPH_CAPS, needs_tools=False),
    Framework("smolagents", words("CodeAgent ToolCallingAgent"), words("run"), ("max_steps",), needs_tools=False),
    Framework("crewai", words("Crew Agent"), words("kickoff kickoff_async"), ("max_iter",)),
    Framework("agno", words("Agent Team"), words("run arun print_response aprint_response"), ("tool_call_limit",)),
    Framework("google", words("Runner InMemoryRunner"), words("run run_async run_debug"), ("max_llm_calls",)),
    Framework("strands", words("Agent"), words("__call__ invoke_async stream_async"), ()),
    Framework("llama_index", words("ReActAgent FunctionAgent"), words("run chat achat"), ("max_iterations",), False),
    Framework("dspy", words("ReAct"), words("__call__"), ("max_iters",), needs_tools=False),
    Framework("dspy", words("Predict ChainOfThought"), words("__call__"), ()),
    Framework("autogen", words("AssistantAgent"), words("run run_stream on_messages"), ("max_tool_iterations",)),
    Framework("autogen", words("UserProxyAgent ConversableAgent"), words("initiate_chat"), ("max_turns",), False),
    Framework("swarm", words("Swarm"), words("run"), ("max_turns",), needs_tools=False),
    Framework("claude_agent_sdk", words("query ClaudeSDKClient"), words("query"), ("max_turns",), needs_tools=False),
    Framework("anthropic", words("tool_runner"), words("tool_runner"), ("max_iterations",), False, exact=True),
)
AGENT_RUNS = frozenset(name for framework in AGENTS for name in framework.runs)
AGENTS_SDK_RUN = Pattern(r"\.(?:Runner\.run(?:_sync|_streamed)?|run_demo_loop)$")
TOOL_SETTINGS = ("tools", "toolsets", "mcp_servers", "functions")
MEMBER_SETTINGS = ("agent", "agents", "members", "sub_agents")  # agents inside an agent
TOOL_DECORATORS = words("tool tool_plain toolset")
PROMPT_SETTINGS = ("instructions", "instruction", "system_prompt", "system", "system_instruction", "prompt")

# Fields of a reply. Any other is taken to be something that the model wrote.
ENVELOPE = words("""
    choices message messages content text delta output output_text response candidates parts parsed output_parsed
    final_output data thinking reasoning reasoning_content result image images audio finish_reason stop_reason
""")
BOOKKEEPING = words("""
    usage usage_metadata response_metadata _hidden_params model created status_code headers error role refusal
    eval_count prompt_eval_count total_tokens input_tokens output_tokens prompt_tokens completion_tokens
""")
# Reasons to stop that are the provider's, and not the model's.
CUT_OFF = words("length max_tokens content_filter MAX_TOKENS SAFETY incomplete")
TEXT_PARTS = words("text text_delta thinking output_text content_block_delta response.output_text.delta")
TOOL_ARGUMENTS = words("args arguments input")  # data, where the tool's name is a choice
TOOL_REQUEST = words("tool_calls function_call function_calls tool_use toolUse tool_call requires_action")

# An object that cannot be resolved, but is named like a model. Such a call sets a label and never a bound.
LLM_NAME = Pattern(r"(?i)(?:^|_)(?:llm|gpt\d*|chatgpt|claude|gemini|openai|anthropic|ollama|groq)(?:$|_)")
BUILDER_NAME = Pattern(
    r"^_?(?:get|create|make|build|load|init\w*|setup|set|configure|format|parse|log)_(?!.*(?:response|answer|reply))"
)
# Any two of these arguments mark a call to some wrapper around a model.
LLM_KEYWORDS = words(
    "prompt messages system_prompt user_prompt model engine temperature max_tokens max_new_tokens top_p"
)
NOT_TEXT = Pattern(r"image|audio|speech|video|embed|moderat|count|token|cost|log|track|record|trace|span|save|config")
LLM_CLASS = Pattern(r"LLM|GPT|OpenAI|Claude|Gemini|Llama|Chat(?:Model|Bot|Client)")
CLIENT_NAME = Pattern(r"model|client|provider|backend|engine|(?:^|_)(?:lm|ai)$", re.IGNORECASE)
PROMPT_NAME = Pattern(r"messages|prompt|history|conversation", re.IGNORECASE)
MODEL_PART = Pattern(r"llm|model|chat", re.IGNORECASE)  # in `prompt | model`
RUNNABLE_NAME = Pattern(r"model|chain|chat|runnable|grader|router|agent|planner|extractor", re.IGNORECASE)
LLM_METHODS = (
    RUN
    | RUN_EACH
    | words("""
    chat achat complete acomplete completion generate agenerate query ask call acall generate_response generate_text
    chat_completion get_response think
""")
)

# A file whose lower-case text matches none of these makes no call that the tables above describe.
_PACKAGES = "|".join(sorted({*PROVIDERS, *FRAMEWORKS, *CALLS, AGENTS_SDK, "langchain"}))
_HINTS = [
    re.compile(pattern)  # each starts with a literal, which `re` finds far faster than it does a choice
    for pattern in (
        rf"import +(?:[\w., ]*, *)?(?:{_PACKAGES})(?:\b|_)",
        rf"from +(?:{_PACKAGES})(?:\b|_)",
        r"\.(?:completions?|responses|messages|interactions)\.(?:a?create|parse|stream|with_)",
        r"\.(?:converse|invoke_model|chat\.)",
        r"generate_content|_chat_completion|chat/completions|/v1/(?:messages|responses)|/api/(?:chat|generate)|\.threads\.",
        r"llm(?<![a-z]llm)",
        r"gpt",
        r"openai",
        r"temperature=",
        r"claude",
        r"gemini",
    )
]
_LLM_CALL = re.compile(rf"\.(?:{'|'.join(sorted(LLM_METHODS))})\(")
_LLM_OWNER = Pattern(rf"(?:{RUNNABLE_NAME.pattern}|{CLIENT_NAME.pattern})\w*$")


def hints_at_a_model(text: str) -> bool:
    lower = text.lower()
    owners = (lower[max(0, found.start() - 30) : found.start()] for found in _LLM_CALL.finditer(lower))
    return any(hint.search(lower) for hint in _HINTS) or any(map(_LLM_OWNER.search, owners))
