"""What every kernel object is."""

from abc import ABC, abstractmethod

from widemargin.gram.formulas import Term


class Kernel(ABC):
    @abstractmethod
    def terms(self) -> list[Term]:
        """The kernel as a sum of products of formulas, which is what compiled code reads."""
