"""Keeps credentials out of the index, and so out of prompts and embedding requests."""

import re

MASK = "[redacted]"

_DATA = r"(?:json|ya?ml|toml|ini|cfg|conf|txt|xml|csv|properties)"
_SOURCE = r"(?:py|[cm]?[jt]sx?|go|rs|rb|java|md)"
_SECRET_FILE = re.compile(
    rf"""
    \.env(?:rc)?(?:[^a-z].*)? | env\.(?:local|dev|prod|production|staging) | .*\.env
    | .*\.env\.(?!(?:.*\.)?{_SOURCE}$).* | \.flaskenv | \.dev\.vars
    | .*\.(?:pem|key|p8|p12|pfx|ppk|jks|keystore|keytab|kdbx|gpg|ovpn|secrets?|tfvars|tfvars\.json|tfstate|tfstate\..*)
    | id_(?:rsa|dsa|ecdsa|ed25519)(?:[._-].*)?
    | [._]netrc | \.(?:npmrc|pypirc|pgpass|htpasswd|git-credentials|dockercfg|s3cfg|boto|vault-token|terraformrc)
    | \.my\.cnf | \.\w+_history | kubeconfig(?:\.{_DATA})?
    | (?:.*[._-])?(?:secrets?|credentials?|passwords?|service[_-]?account)(?:(?:[._-].*)?\.{_DATA})?
    """,
    re.IGNORECASE | re.VERBOSE,
)
_BACKUP = re.compile(r"(?:~|\.(?:bak|backup|old|orig|save))$", re.IGNORECASE)
_PLAIN_DATA = re.compile(rf"[^.]*|.*\.{_DATA}", re.IGNORECASE)
SECRET_FOLDERS = frozenset({".ssh", ".aws", ".azure", ".gnupg", ".kube", ".secrets", ".env", ".envs"})
_SHARED_FOLDERS = frozenset({"secrets", "credentials"})  # They may hold code, which is kept.

_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----(?:[^-]|-(?!----)){40,12000}+-----END [A-Z ]{0,40}-----"
)
_TOKEN = re.compile(
    r"""\b(?:
      (?:AKIA|ASIA)[A-Z0-9]{16} | gh[pousr]_\w{30,} | github_pat_\w{30,} | glpat-[\w-]{20,} | xox[abprs]-[\w-]{20,}
      | sk-(?=[\w-]{0,60}\d)[\w-]{24,} | [sr]k_(?:live|test)_\w{16,} | AIza[\w-]{35} | hf_[A-Za-z0-9]{30,}
      | npm_[A-Za-z0-9]{30,} | pypi-Ag[\w-]{30,} | eyJ[\w-]{10,2000}\.eyJ[\w-]{10,}\.[\w-]{10,}
    )""",
    re.VERBOSE,
)
_URL_PASSWORD = re.compile(r"(://[^\s:/@]{0,100}:)[^\s/@$<{]{1,200}(?=@)")
_NAME = r"(?:password|passwd|secret|token|(?:api|access|secret|private)[_-]?key(?:_base)?)"
_LABEL = rf"""{_NAME}["']?[ \t]{{0,40}}[:=][ \t]{{0,40}}"""
_BOUND = rf"""{_NAME}["']?\]?[ \t]{{0,40}}(?::[\w |\[\]]{{1,40}}=|:=|=>|[:=])[ \t]{{0,40}}"""  # with any type between
# In settings any literal counts. In code only a quoted one with a digit does, or `token = "identifier"` would go.
_SETTING = re.compile(rf"""({_LABEL})(?:"[^"$\n][^"\n]*"|'[^'$\n][^'\n]*'|[^\s"'$<{{\[|>][^\n]*)""", re.IGNORECASE)
_LITERAL = re.compile(rf"""({_BOUND}[br]?["'])(?=[^\s"']{{0,200}}\d)[^\s"']{{8,200}}(?=["'])""", re.IGNORECASE)
_SETTINGS_FILE = re.compile(
    rf"(?:\.(?:json|ya?ml|toml|ini|cfg|conf|properties|sh|bash)|dockerfile(?:\.(?!{_SOURCE}$)[\w-]+)?)$", re.IGNORECASE
)


def holds_secrets(name: str, folder: str) -> bool:
    """Whether files of this name, in a folder of this name, exist to hold credentials."""
    name = _BACKUP.sub("", name)
    if folder in _SHARED_FOLDERS:
        return bool(_PLAIN_DATA.fullmatch(name) or _SECRET_FILE.fullmatch(name))
    return _SECRET_FILE.fullmatch(name) is not None or (folder, name) == (".docker", "config.json")


def redact(path: str, text: str) -> str:
    """Mask what looks like a credential in an ordinary file. Every line keeps its number."""
    text = _PRIVATE_KEY.sub(lambda key: MASK + "\n" * key[0].count("\n"), text)
    text = _TOKEN.sub(MASK, text)
    text = _URL_PASSWORD.sub(rf"\1{MASK}", text)
    return (_SETTING if _SETTINGS_FILE.search(path) else _LITERAL).sub(rf"\1{MASK}", text)
