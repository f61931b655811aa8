from engines.conftest import register_laws, unusual_laws

__all__ = ["register_laws", "unusual_laws"]
