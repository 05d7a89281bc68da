"""Compiles the segments of a graph, leaving to PyTorch as few ops as it takes."""

from __future__ import annotations

import bisect
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from torch.fx import Node

from ..errors import Error, InvalidError
from ..graph import Graph
from ..program import Program
from ._listing import Listing
from ._nodes import is_item, is_view
from ._options import OptionError, Options
from ._report import describe
from ._segments import Segment, first_part, split
from ._text import with_sizes
from ._translate import Translator

# Each search for an op that the library cannot compile takes several compiles.
_MOST_SEARCHES = 16


@dataclass
class Compiled:
    """If only PyTorch's guards make its sizes agree, a segment has a program for each set of them.

    `specialize` then gives one for values of the listing's symbols, and `program` is the trace's.
    """

    segment: Segment
    listing: Listing
    program: Program
    specialize: Callable[[Sequence[int]], Program] | None = None


class Compiler:
    def __init__(self, translator: Translator, options: Options) -> None:
        self._translator = translator
        self._options = options
        self._searches = 0
        self._programs: dict[str, Program] = {}

    def steps(self) -> list[Compiled | Node]:
        """Splits the graph again for as long as a segment fails."""
        while True:
            steps = [self._attempt(step) for step in split(self._translator)]
            if None not in steps:
                return [step for step in steps if step is not None]

    def _attempt(self, step: Segment | Node) -> Compiled | Node | None:
        if isinstance(step, Node):
            return step
        if not self._translator.statements.keys() >= set(step.nodes):
            return None  # it shares a view with a segment that failed
        try:
            return self._compile(step)
        except OptionError:
            raise
        except Exception as error:
            for node in self._culprits(step, error):
                self._translator.refuse(node, f"gradfuse could not compile it: {describe(error)}")
            return None

    def _listing(self, segment: Segment) -> Listing:
        return Listing(segment, self._translator, has_rules=self._options.rules is not None)

    def _compile(self, segment: Segment) -> Compiled:
        listing = self._listing(segment)
        try:
            return Compiled(segment, listing, self._program(listing.text))
        except InvalidError:
            if not listing.symbols:
                raise

        def text_for(sizes: Iterable[int]) -> str:
            return with_sizes(listing.text, dict(zip(listing.symbols, sizes, strict=True)))

        traced = self._program(text_for(map(self._translator.hint, listing.symbols)))
        rules, options = self._options.rules, self._options.for_compile()
        return Compiled(
            segment,
            listing,
            traced,
            lambda sizes: Graph.parse(text_for(sizes), rules, "aten").compile(**options),
        )

    def _program(self, text: str) -> Program:
        if text not in self._programs:
            self._programs[text] = self._compile_text(text)
        return self._programs[text]

    def _compile_text(self, text: str) -> Program:
        options = self._options.for_compile()
        try:
            return Graph.parse(text, self._options.rules, "aten").compile(**options)
        except Error as error:
            if not self._options.rules and not self._options.disable:
                raise
            # If it compiles without the user's rules and names, the fault is theirs to mend.
            Graph.parse(text, None, "aten").compile(**options | {"disable": None})
            raise OptionError from error

    def _fails(self, segment: Segment) -> bool:
        try:
            self._compile(segment)
        except Exception:
            return True
        return False

    def _culprits(self, segment: Segment, error: Exception) -> list[Node]:
        """The op that the error names, or else the first with which the segment fails."""
        if line := re.match(r"aten:(\d+):", str(error)):
            origin = self._listing(segment).origins[int(line[1]) - 1]
            if origin is not None:
                return [origin]
        ends = [i for i, node in enumerate(segment.nodes) if not is_view(node)]
        self._searches += 1
        if self._searches > _MOST_SEARCHES:
            return [segment.nodes[end] for end in ends if not is_item(segment.nodes[end])]

        def fails_by(end: int) -> bool:
            return self._fails(first_part(segment, end + 1, self._translator))

        first = bisect.bisect_left(ends, True, hi=len(ends) - 1, key=fails_by)
        return [segment.nodes[ends[first]]]
