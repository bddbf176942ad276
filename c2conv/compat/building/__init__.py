"""The classes with which scripts build nets and plans. `python/core.py` offers them."""
