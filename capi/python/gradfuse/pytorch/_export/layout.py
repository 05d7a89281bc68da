"""Spells a Source for people to read: one definition for the modules of a list that are alike."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from ...tensor import DTYPES
from .._text import symbols_in
from .source import VALUE, Source, Statement

_RESERVED = {*DTYPES, *"and else false for if in inf nan none not or true when".split()}
_KEYWORDS = {*"def elif input output require return symbol strides updates".split()}
_SYMBOL = re.compile(r"\bdim_\w+")
_MOST_PARAMETERS = 64
_FEWEST_STATEMENTS = 3
_WIDTH = 100
_NAME_WIDTH = 10  # what a value's name is taken to need, before it has one


def _quoted(name: str) -> str:
    if re.fullmatch(r"[A-Za-z_]\w*", name) and name not in _RESERVED:
        return name
    escaped = re.sub(r"[`\\]", r"\\\g<0>", name)
    return "`" + re.sub(r"[\x00-\x1f]", lambda match: f"\\x{ord(match[0]):02x}", escaped) + "`"


class _Names:
    """The names of one scope."""

    def __init__(self, fixed: Mapping[str, str]) -> None:
        self._names = dict(fixed)
        self._taken = {*fixed.values(), *_RESERVED, *_KEYWORDS}
        self._counts: Counter[str] = Counter()

    def fresh(self, hint: str) -> str:
        name = hint = re.sub(r"^(?=\d)|\W", "_", hint, flags=re.ASCII)
        while name in self._taken:
            self._counts[hint] += 1
            name = f"{hint}_{self._counts[hint]}"
        self._taken.add(name)
        return name

    def give(self, value: str, hint: str) -> None:
        self._names.setdefault(value, self.fresh(hint))

    def spell(self, text: str) -> str:
        return re.sub(r"\$\w+|\bdim_\w+", lambda match: _quoted(self._names[match[0]]), text)


# ---- Fewer lines ---------------------------------------------------------------------------------


def _is_atom(expression: str) -> bool:
    """Whether it is a name or one call, and so needs no brackets as an operand."""
    while (shorter := re.sub(r"\([^()]*\)", "", expression)) != expression:
        expression = shorter
    return re.fullmatch(r"\$?\w*", expression) is not None


def _width(expression: str) -> int:
    return len(_SYMBOL.sub("S", VALUE.sub("x" * _NAME_WIDTH, expression)))


def _live(statements: list[Statement], results: Iterable[str]) -> list[Statement]:
    needed, kept = set(results), []
    for statement in reversed(statements):
        if statement.value in needed:
            kept.append(statement)
            needed.update(VALUE.findall(statement.expression))
    return kept[::-1]


def _substitute(expression: str, value: str, meaning: str) -> str:
    name = re.escape(value) + r"\b"
    is_argument = re.search(rf"(^|[(,] ?){name}($|[,)])", expression)
    text = meaning if is_argument or _is_atom(meaning) else f"({meaning})"
    return re.sub(name, lambda _: text, expression)


def _nested(statements: list[Statement], results: list[str]) -> list[Statement]:
    """Puts a value that one statement of the same module reads into it, while that fits a line."""
    uses = Counter(results + [v for s in statements for v in VALUE.findall(s.expression)])
    kept: dict[str, Statement] = {}
    for statement in statements:
        expression = statement.expression
        for value in VALUE.findall(expression):
            inner = kept.get(value)
            if inner and uses[value] == 1 and inner.modules == statement.modules:
                longer = _substitute(expression, value, inner.expression)
                is_alias = VALUE.fullmatch(inner.expression) or expression == value
                if is_alias or _width(longer) <= _WIDTH - 2 * _NAME_WIDTH:
                    expression = longer
                    del kept[value]
        kept[statement.value] = replace(statement, expression=expression)
    return list(kept.values())


# ---- Blocks --------------------------------------------------------------------------------------


def _list_item(statement: Statement, depth: int) -> tuple[str, str] | None:
    """Of the modules around it that are items of a list, the one with `depth` others around it."""
    items = [module for module in statement.modules if module[0].rpartition(".")[2].isdigit()]
    return items[depth] if depth < len(items) else None


@dataclass
class _Block:
    """The statements of one call of a module."""

    path: str
    kind: str
    statements: list[Statement]
    operands: list[str]
    results: list[str]
    form: str  # is the same for blocks that differ only in their operands

    @staticmethod
    def of(module: tuple[str, str], statements: list[Statement], uses: Counter[str]) -> _Block:
        own = [statement.value for statement in statements]
        body = "\n".join(statement.expression for statement in statements)
        read = Counter(VALUE.findall(body))
        operands = [value for value in read if value not in set(own)] + symbols_in(body)
        results = [value for value in own if uses[value] > read[value]]
        places = {value: f"${place}" for place, value in enumerate(own + operands)}
        form = VALUE.sub(lambda match: places[match[0]], "\n".join([body, "", *results]))
        return _Block(*module, statements, operands, results, form)


def _blocks(
    statements: list[Statement], uses: Counter[str], depth: int = 0
) -> list[Statement | _Block]:
    """A module that has no like is searched for lists of its own."""
    runs = [
        (m, list(run)) for m, run in itertools.groupby(statements, lambda s: _list_item(s, depth))
    ]
    blocks = [module and _Block.of(module, run, uses) for module, run in runs]
    counts = Counter(block.form for block in blocks if block)
    items: list[Statement | _Block] = []
    for block, (_, run) in zip(blocks, runs, strict=True):
        if not block:
            items += run
        elif counts[block.form] > 1 and _is_worth_defining(block):
            items.append(block)
        else:
            items += _blocks(run, uses, depth + 1)
    return items


def _is_worth_defining(block: _Block) -> bool:
    return len(block.statements) >= _FEWEST_STATEMENTS and len(block.operands) <= _MOST_PARAMETERS


# ---- Text ----------------------------------------------------------------------------------------


def _wrapped(start: str, items: list[str], end: str) -> str:
    lines = [start]
    for index, item in enumerate(items):
        text = item + (end if index == len(items) - 1 else ", ")
        if index and len(lines[-1]) + len(text) > _WIDTH:
            lines[-1:] = [lines[-1].rstrip(), " " * 8]
        lines[-1] += text
    return "\n".join(lines) + ("" if items else end)


class _Writer:
    def __init__(self, source: Source, symbols: Mapping[str, str]) -> None:
        self._source, self._symbols = source, symbols
        self._names = _Names({**symbols, **{v: port.name for v, port in source.inputs.items()}})
        self._functions = _Names({})
        self._defined: dict[str, str] = {}
        self.definitions: list[str] = []

    def spell(self, text: str) -> str:
        return self._names.spell(text)

    def lines(self, items: list[Statement | _Block]) -> Iterator[str]:
        for port in self._source.outputs:  # an output's name may not be that of another value
            self._names.fresh(port.name)
        for item in items:
            if isinstance(item, Statement):
                yield self._statement(self._names, item)
                continue
            for result in item.results:
                self._names.give(result, self._source.hints[result])
            start = f"{self.spell(', '.join(item.results))} = {self._function(item)}("
            yield _wrapped(start, list(map(self.spell, item.operands)), ")")

    def _statement(self, names: _Names, statement: Statement) -> str:
        hint = self._source.hints[statement.value]
        if hint == "linear" and statement.modules:
            hint = statement.modules[-1][0].rpartition(".")[2] or hint
        names.give(statement.value, hint)
        return names.spell(f"{statement.value} = {statement.expression}")

    def _function(self, block: _Block) -> str:
        if block.form not in self._defined:
            # With a capital, it cannot hide anything that is built in.
            name = self._functions.fresh(block.kind[:1].upper() + block.kind[1:])
            self._defined[block.form] = name
            self.definitions.append(self._definition(name, block))
        return self._defined[block.form]

    def _definition(self, name: str, block: _Block) -> str:
        names, place = _Names(self._symbols), ".".join(block.path.split(".")[-2:]) + "."
        for value in filter(VALUE.fullmatch, block.operands):
            port = self._source.inputs.get(value)
            hint = port.name.rpartition(place)[2] if port else self._source.hints[value]
            names.give(value, re.sub(r"\.\d+\b", "", hint))
        heading = _wrapped(f"def {name}(", list(map(names.spell, block.operands)), "):")
        body = [self._statement(names, statement) for statement in block.statements]
        return "\n    ".join([heading, *body, names.spell(f"return {', '.join(block.results)}")])


def _called(definitions: Mapping[str, str], text: str) -> list[str]:
    """Each may call those before it."""
    called: list[str] = []
    for name, definition in reversed(list(definitions.items())):
        if any(f"{name}(" in caller for caller in (text, *called)):
            called.insert(0, definition)
    return called


def graph_text(source: Source, symbols: Mapping[str, str]) -> str:
    """`symbols` has the name to write for each."""
    results = [port.value for port in source.outputs]
    statements = _nested(_live(source.statements, results), results)
    expressions = "\n".join(statement.expression for statement in statements)
    types = "\n".join([expressions, *(port.type for port in source.inputs.values())])
    symbols = {**symbols, **{each: each for each in symbols_in(types) if each not in symbols}}
    writer = _Writer(source, symbols)
    body = list(writer.lines(_blocks(statements, Counter(results + VALUE.findall(expressions)))))
    sections = [
        ["gradfuse 1"],
        *([text] for text in _called(source.definitions, expressions)),
        *([text] for text in writer.definitions),
        [f"symbol {', '.join(map(_quoted, symbols.values()))}"] if symbols else [],
        [writer.spell(f"require {claim}") for claim in source.requirements],
        [writer.spell(f"input {value}: {port.type}") for value, port in source.inputs.items()],
        body,
        [
            f"output {_quoted(port.name)} = {writer.spell(port.value)}"
            + (f" updates {writer.spell(port.updates)}" if port.updates else "")
            for port in source.outputs
        ],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"
