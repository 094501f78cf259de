"""Small repositories, and a quick embedder for tests of logic. Nothing about quality is tested with it."""

import zlib

import numpy as np

from edgewise.retrieval import words


class HashEmbedder:
    """Texts that share words get similar vectors."""

    def __init__(self, name="hash", dimensions=64):
        self.name, self.dimensions = name, dimensions
        self.passages = []

    async def embed(self, texts, *, query=False):
        self.passages += [] if query else texts
        vectors = np.full((len(texts), self.dimensions), 0.01, np.float32)
        for row, text in zip(vectors, texts, strict=True):
            for term in words.terms(text):
                row[zlib.crc32(term.encode()) % self.dimensions] += 1
        return vectors


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


SHOP = {
    "README.md": "# Shop\n\nA small web shop with accounts, invoices and deliveries.\n",
    "shop/passwords.py": '''\
import hashlib
import hmac


def verify_password(password: str, salt: bytes, expected: bytes) -> bool:
    """Check a login password against its stored hash, in constant time."""
    actual = hashlib.scrypt(password.encode(), salt=salt, n=2**14, r=8, p=1)
    return hmac.compare_digest(actual, expected)
''',
    "shop/invoices.py": '''\
def invoice_total(lines, tax_rate):
    """Add up an invoice's lines, with sales tax."""
    return round(sum(line.price * line.quantity for line in lines) * (1 + tax_rate), 2)
''',
    "web/retry.ts": """\
/** Wait twice as long after each failed attempt. */
export async function retryWithBackoff<T>(attempt: () => Promise<T>, tries = 5): Promise<T> {
  for (let n = 0; ; n++) {
    try {
      return await attempt()
    } catch (error) {
      if (n === tries) throw error
      await new Promise((wake) => setTimeout(wake, 100 * 2 ** n))
    }
  }
}
""",
    "tests/test_invoices.py": "def test_invoice_total():\n    assert invoice_total([], tax_rate=0.2) == 0\n",
}

CIRCULAR = {
    "src/user.ts": "import type { Team } from './team'\nexport interface User { name: string; team: Team }\n",
    "src/team.ts": "import type { Org } from './org'\nexport interface Team { members: User[]; org: Org }\n",
    "src/org.ts": "import type { User } from './user'\nexport interface Org { owner: User; parent?: Org }\n",
    "src/alias.ts": "export type Left = Right\nexport type Right = Left\nexport * from './alias'\n",
}
