"""The topics, put together."""

from perdure.testing.contract.external import External
from perdure.testing.contract.keeping import Keeping
from perdure.testing.contract.locking import Locking
from perdure.testing.contract.odd_text import OddText
from perdure.testing.contract.owning import Owning
from perdure.testing.contract.reading import Reading
from perdure.testing.contract.writing import Writing


class InProcessContract(Writing, Reading, Keeping, Owning, OddText):
    """The checks that a store of plain Python objects can pass too."""


class StoreContract(InProcessContract, External, Locking):
    """Subclass it as `TestSomething`, with a fixture `location`: a new, empty store's URL."""
