"""The shot store: the only code that touches HDF5."""

from qanom.store.base import Store
from qanom.store.documents import Document
from qanom.store.folder import FolderStore
from qanom.store.formats import FORMAT_VERSION
from qanom.store.memory import MemoryStore

__all__ = ["FORMAT_VERSION", "Document", "FolderStore", "MemoryStore", "Store"]
