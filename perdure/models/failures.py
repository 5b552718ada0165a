"""Whatever an SDK raises or a stream reports, as a `ModelError` that says whether to try again."""

import re

from perdure.actors.agent.model import AtLimit, ModelError, is_transient_status, retry_after_in
from perdure.actors.text import describe_error

# Servers have many words for giving up ("abort", "network_error"), so list those for finishing.
FINISHED = frozenset(
    {"stop", "tool_call", "tool_calls", "tool_use", "end_turn", "stop_sequence", "eos", "eos_token"}
)
CONTEXT_FULL = ("model_length", "model_context_window_exceeded")
_AT_LIMIT = ("length", "max_tokens", *CONTEXT_FULL)
_FILTERED = re.compile("content_filter|refusal|safety|sensitive|recitation|guardrail")

# These come with 429, as a rate limit does, but waiting does not help.
_NO_QUOTA = re.compile("insufficient_quota|exceeded_current_quota|spend_limit_reached|PerDay")
# DashScope's limit per minute borrows OpenAI's words for an empty account.
_PER_MINUTE = re.compile("#token-limit|Throttling")
_REJECTED = re.compile(
    "invalid_(request|param|api_key)|bad_?request|authentication|permission|not_found|billing"
    "|too_large|context_(length|size)|content_(filter|policy)|data_inspection",
    re.IGNORECASE,
)
# A 429 too, for one request that is larger than a whole minute's allowance.
_NEVER_FITS = "Request too large for"
_OVERFLOW = "The input is too long: shorten the context."  # in words that `is_overflow` knows
_GEMINI_DELAY = re.compile(r"""retryDelay['"]: ['"](\d+(?:\.\d+)?)s""")


def from_exception(error: Exception) -> ModelError:
    """The SDKs' errors have one shape but no common class. The message may still hold a key."""
    if isinstance(error, ModelError):
        return error
    body = getattr(error, "body", None)
    response = getattr(error, "response", None)
    status = getattr(error, "status_code", None) or getattr(response, "status_code", None)
    if isinstance(status, int) and status >= 300:
        headers = getattr(error, "headers", None) or getattr(response, "headers", None) or {}
        # An SDK's own message leaves out the codes and details that say what to do.
        text = f"HTTP {status}: {body or error}"
        if status == 404:
            text += " Check the model's name, and the base URL's path, such as a missing /v1."
        return _with_status(text, status, retry_after_in(headers))
    if body:
        return from_stream(body)
    text = describe_error(error)
    if error.__cause__:  # an SDK itself says no more than "Connection error."
        text += f" ({describe_error(error.__cause__)})"
    return ModelError(text, transient=True)


def from_stream(report: object) -> ModelError:
    """An error that came after the status 200. Unless it blames the request, it may pass."""
    text = f"The stream reported an error: {report}"
    fields = report if isinstance(report, dict) else {}
    if isinstance(inner := fields.get("error"), dict):
        fields = inner
    if re.fullmatch("[45][0-9][0-9]", code := str(fields.get("code"))):
        return _with_status(text, int(code), None)
    rejected = _REJECTED.search(f"{code} {fields.get('type')}") or _has_no_quota(text)
    return ModelError(text, transient=not rejected)


def check_finish(reason: str, *, has_text: bool, has_calls: bool) -> list[AtLimit]:
    """Raises unless a reply that ended for this reason is of use. Returns its last chunks."""
    if not reason:
        raise ModelError("The stream ended before the reply was complete.", transient=True)
    # Text that reached the length limit is still of use. Half a call is not.
    if reason in FINISHED or (reason in _AT_LIMIT and has_text and not has_calls):
        return [] if reason in FINISHED else [AtLimit()]
    text = f"The reply was cut off (finish reason {reason!r})."
    if reason in CONTEXT_FULL:
        raise ModelError(f"{text} {_OVERFLOW}", transient=False)
    if reason in _AT_LIMIT:
        raise ModelError(f"{text} Raise max_tokens, or shorten the context.", transient=False)
    raise ModelError(text, transient=not _FILTERED.search(reason))


def _with_status(text: str, status: int, retry_after: float | None) -> ModelError:
    if _NEVER_FITS in text:
        return ModelError(f"{text} {_OVERFLOW}", status=status, transient=False)
    if retry_after is None and (delay := _GEMINI_DELAY.search(text)):
        retry_after = float(delay[1])
    transient = is_transient_status(status) and not _has_no_quota(text)
    return ModelError(text, status=status, retry_after=retry_after, transient=transient)


def _has_no_quota(text: str) -> bool:
    return bool(_NO_QUOTA.search(text)) and not _PER_MINUTE.search(text)
