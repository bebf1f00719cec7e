"""A cached property that is safe to fork with."""

import functools
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        """Up to Python 3.11, all instances share one lock while any of them computes its value.

        A child that another thread forks at that moment would wait for the lock for ever.
        """

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            value = instance.__dict__[self.attrname] = self.func(instance)
            return value
