"""Writing and reading logs in few words."""

from perdure.testing.contract.logs import Writer, activate, record, seqs, written

__all__ = ["Writer", "activate", "record", "seqs", "written"]
