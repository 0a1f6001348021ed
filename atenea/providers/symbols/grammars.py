"""The declarations in one source text, as tree-sitter's grammars see them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING

from msgspec import Struct

from atenea.providers.symbols.trees import Excess, root_of

if TYPE_CHECKING:
    from tree_sitter import Node


class Symbol(Struct, array_like=True, gc=False):
    name: str
    kind: str
    line: int  # Of its name, as is the column, which counts characters
    column: int
    end_line: int
    depth: int
    parent: str  # Qualified, with dots
    summary: str

    @property
    def qualified(self) -> str:
        return f"{self.parent}.{self.name}" if self.parent else self.name


class Grammar(Struct, frozen=True):
    loader: str  # MODULE.FUNCTION
    kinds: dict[str, str]  # The nodes that declare something
    holders: frozenset[str]  # The other nodes that are looked into


def _grammar(loader: str, holders: str, **kinds: str) -> Grammar:
    by_node = {node: kind for kind, nodes in kinds.items() for node in nodes.split()}
    return Grammar(loader, by_node, frozenset((*holders.split(), "ERROR")))


_PYTHON = _grammar(
    "tree_sitter_python.language",
    "block decorated_definition expression_statement if_statement elif_clause else_clause "
    "try_statement except_clause finally_clause with_statement for_statement while_statement "
    "match_statement case_clause",
    function="function_definition",
    variable="assignment",
    type="type_alias_statement",
    **{"class": "class_definition"},
)
_GO = _grammar(
    "tree_sitter_go.language",
    "type_declaration const_declaration var_declaration var_spec_list struct_type "
    "field_declaration_list interface_type",
    function="function_declaration",
    method="method_declaration method_elem",
    type="type_spec type_alias",
    constant="const_spec",
    variable="var_spec",
    field="field_declaration",
)
_RUST = _grammar(
    "tree_sitter_rust.language",
    "declaration_list field_declaration_list enum_variant_list foreign_mod_item block",
    function="function_item function_signature_item",
    struct="struct_item",
    enum="enum_item",
    union="union_item",
    trait="trait_item",
    impl="impl_item",
    type="type_item associated_type",
    constant="const_item",
    variable="static_item",
    module="mod_item",
    macro="macro_definition",
    field="field_declaration",
    variant="enum_variant",
)


def _script(loader: str) -> Grammar:
    return _grammar(
        loader,
        "export_statement lexical_declaration variable_declaration class_body interface_body "
        "enum_body statement_block ambient_declaration expression_statement arrow_function "
        "function_expression class object if_statement else_clause try_statement call_expression "
        "arguments parenthesized_expression",
        function="function_declaration generator_function_declaration function_signature "
        "assignment_expression",
        method="method_definition method_signature abstract_method_signature pair",
        field="public_field_definition field_definition property_signature",
        variable="variable_declarator",
        interface="interface_declaration",
        type="type_alias_declaration",
        enum="enum_declaration",
        variant="enum_assignment",
        module="internal_module module",
        **{"class": "class_declaration abstract_class_declaration"},
    )


GRAMMARS = {
    **dict.fromkeys((".py", ".pyi"), _PYTHON),
    ".go": _GO,
    ".rs": _RUST,
    **dict.fromkeys((".ts", ".mts", ".cts"), _script("tree_sitter_typescript.language_typescript")),
    ".tsx": _script("tree_sitter_typescript.language_tsx"),
    **dict.fromkeys((".js", ".jsx", ".mjs", ".cjs"), _script("tree_sitter_javascript.language")),
}
LANGUAGES = "Python, Go, Rust, TypeScript and JavaScript"
KINDS = sorted({kind for grammar in GRAMMARS.values() for kind in grammar.kinds.values()})
_TYPES = ("class", "trait", "impl", "interface")  # A function in one of these is a method.
_LAMBDAS = ("arrow_function", "function_expression", "generator_function")
_BRANCHES = ("if_statement", "else_clause", "try_statement")
_REFINED = {"struct_type": "struct", "interface_type": "interface", "class": "class"}
_PATTERNS = (
    "pattern_list",
    "tuple_pattern",
    "list_pattern",
    "object_pattern",
    "array_pattern",
    "rest_pattern",
    "list_splat_pattern",
)
_PARTS = {
    "pair_pattern": "value",
    "assignment_pattern": "left",
    "object_assignment_pattern": "left",
}
_TARGETS = ("attribute", "subscript")  # Assigning to one declares nothing.
_EXPORTS = (b"module.exports", b"exports")
_WRAPPERS = ("export_statement", "lexical_declaration", "type_declaration")
_NAME_FIELDS = {"assignment": "left", "type_alias_statement": "left", "impl_item": "type"}
_NAME_FIELDS |= {"field_definition": "property", "pair": "key"}
_INNER = {"generic_type": "type", "reference_type": "type", "scoped_type_identifier": "name"}
_TYPE_NAME = re.compile(r"(\w+) ?(?:[<\[].*)?\Z")
_PROSE = re.compile(r"[^\s/*#!].*")
_SUMMARY_MAX = 160
_NAME_MAX_BYTES = 200
_PARENT_MAX_CHARS = 400  # Its end is kept. Whole, they would grow as the square of the nesting.
_SYMBOLS_MAX = 100_000


def declarations(text: bytes, grammar: Grammar) -> tuple[list[Symbol], bool]:
    """In the order of the text, and whether it has a syntax error. Locals are left out.

    Raises `Excess`. No node is asked for its parent or sibling, which is a search from the root.
    """
    # Go's grammar wants the last line ended, and none takes a lone CR for the end of a line.
    text = (text if b"\n" in text else text.replace(b"\r", b"\n")).removesuffix(b"\n") + b"\n"
    root = root_of(text, grammar.loader)
    found: list[Symbol] = []
    # The last is the comment above a wrapper, which stands for all that is in it.
    pending: list[tuple[Node, Symbol | None, bool, str | None]] = [(root, None, False, None)]
    while pending:
        holder, owner, local, comment = pending.pop()
        children = holder.named_children
        for at, node in enumerate(children):
            type = node.type
            if type == "object" and (
                local or holder.type in ("arguments", "parenthesized_expression")
            ):
                continue  # A value in passing, which has no name to find its methods by
            names: Iterable[Node]
            if type == "class" and holder.type == "export_statement":
                kind, names = "class", (each for each in holder.children if each.type == "default")
            elif type in grammar.holders:
                in_block = type == "statement_block" and holder.type in _BRANCHES
                above = None
                if type in _WRAPPERS:
                    above = _comment(text, children, at) if comment is None else comment
                pending.append((node, owner, local or in_block or type in _LAMBDAS, above))
                continue
            elif kind := grammar.kinds.get(type) or _bare_variant(holder, type):
                kind, names = _refined(text, kind, node, holder, owner), _names(text, node)
                if local and (kind in ("variable", "constant") or type == "assignment_expression"):
                    continue
            else:
                continue
            if names := list(islice(names, _SYMBOLS_MAX + 1)):
                summary = _summary(text, children, at, comment)
                named = [_symbol(text, node, name, kind, owner, summary) for name in names]
                found += (each for each in named if each.name)  # Recovery invents empty ones.
                if len(found) > _SYMBOLS_MAX:
                    raise Excess(f"has more than the limit of {_SYMBOLS_MAX:,} declarations")
                inner = owner if type == "assignment" else named[0]  # As in a = b = 1
                pending.append((node, inner, kind in ("function", "method"), None))
            elif type == "assignment_expression" and _field(text, node, "left") in _EXPORTS:
                pending.append((node, owner, False, None))
    found.sort(key=lambda symbol: symbol.column)
    _count_columns(text, found)
    return found, root.has_error


def _count_columns(text: bytes, symbols: list[Symbol]) -> None:
    """Each comes with its offset in `text` for a column. A line of minified code is read once."""
    last, column = 0, 1
    for symbol in symbols:
        _, newline, before = text[last : symbol.column].rpartition(b"\n")
        column = (1 if newline else column) + len(before.decode(errors="replace"))
        last, symbol.column = symbol.column, column


def _bare_variant(holder: Node, type: str) -> str:
    return "variant" if type == "property_identifier" and holder.type == "enum_body" else ""


def _refined(text: bytes, kind: str, node: Node, holder: Node, owner: Symbol | None) -> str:
    if node.type in ("type_spec", "variable_declarator", "public_field_definition"):
        value = node.child_by_field_name("type" if node.type == "type_spec" else "value")
        if value and value.type in _LAMBDAS:
            kind = "function"
        elif value and value.type in _REFINED:
            kind = _REFINED[value.type]
        elif (keyword := holder.child_by_field_name("kind")) and keyword.type == "const":
            kind = "constant"
    elif node.type == "assignment_expression":
        value = node.child_by_field_name("right")
        kind = "method" if b".prototype." in _field(text, node, "left") else kind
        kind = "class" if value and value.type == "class" else kind
    if owner and owner.kind in _TYPES:
        return {"function": "method", "variable": "field"}.get(kind, kind)
    return kind


def _names(text: bytes, node: Node) -> Iterator[Node]:
    if node.type == "property_identifier":
        yield node
    if node.type in ("assignment_expression", "pair"):  # These declare only functions and classes.
        value = node.child_by_field_name("value") or node.child_by_field_name("right")
        if not value or value.type not in (*_LAMBDAS, "class"):
            return
        if left := node.child_by_field_name("left"):
            whole = _text(text, left) in _EXPORTS
            yield from (value if whole else left).children_by_field_name(
                "name" if whole else "property"
            )
    for name in node.children_by_field_name(_NAME_FIELDS.get(node.type, "name")):
        while name.type in _INNER and (inner := name.child_by_field_name(_INNER[name.type])):
            name = inner
        if name.type in _PATTERNS:
            yield from _bound(text, name)
        elif name.is_named and name.type not in _TARGETS and _text(text, name) != b"_":
            yield name


def _bound(text: bytes, pattern: Node) -> Iterator[Node]:
    """The names that a destructuring binds."""
    parts = list(pattern.named_children)
    for part in parts:  # It grows as it is walked.
        if part.type in _PATTERNS:
            parts += part.named_children
        elif part.type in _PARTS:
            parts += part.children_by_field_name(_PARTS[part.type])
        elif "identifier" in part.type and _text(text, part) != b"_":
            yield part


def _text(text: bytes, node: Node | None, most: int = _NAME_MAX_BYTES) -> bytes:
    return text[node.start_byte : min(node.end_byte, node.start_byte + most)] if node else b""


def _field(text: bytes, node: Node, field: str) -> bytes:
    return _text(text, node.child_by_field_name(field))


def _line(written: bytes) -> str:
    """A computed name may span lines."""
    return " ".join(written.decode(errors="replace").split())


def _symbol(
    text: bytes, node: Node, name: Node, kind: str, owner: Symbol | None, summary: str
) -> Symbol:
    parent, type = owner.qualified[-_PARENT_MAX_CHARS:] if owner else "", node.type
    if type == "method_declaration":
        parent = _type_name(_field(text, node, "receiver").strip(b"()"))
    if type == "assignment_expression" and (left := _field(text, node, "left")) not in _EXPORTS:
        held_by = left.rpartition(b".")[0].removesuffix(b".prototype")
        parent = parent if held_by in _EXPORTS else _line(held_by)
    written = _text(text, name).removeprefix(b"r#").strip(b"'\"")
    (row, _), (end_row, end_offset) = name.start_point, node.end_point
    return Symbol(
        _type_name(written) if type in ("impl_item", "type_alias_statement") else _line(written),
        kind,
        row + 1,
        name.start_byte,
        max(row + 1, end_row + bool(end_offset)),
        owner.depth + 1 if owner else 0,
        parent,
        summary,
    )


def _type_name(written: bytes) -> str:
    match = _TYPE_NAME.search(line := _line(written))
    return match[1] if match else line


def _summary(text: bytes, siblings: list[Node], at: int, comment: str | None) -> str:
    """The first line of its docstring, or of the comment just above it."""
    node = siblings[at]
    if node.type in ("function_definition", "class_definition"):
        body = node.child_by_field_name("body")
        first = body.named_child(0) if body and body.named_child_count else None
        string = first.named_child(0) if first and first.type == "expression_statement" else None
        content = string.named_child(1) if string and string.type == "string" else None
        return _prose(text, content) if content and content.type == "string_content" else ""
    if node.type == "assignment":
        return ""
    return _comment(text, siblings, at) if comment is None else comment


def _comment(text: bytes, siblings: list[Node], at: int) -> str:
    comments = []
    while at and (above := siblings[at - 1]).end_point[0] >= siblings[at].start_point[0] - 1:
        if "comment" in above.type and above.start_point[1] == siblings[at].start_point[1]:
            comments.append(above)
        elif above.type != "attribute_item":
            break
        at -= 1
    return next(filter(None, (_prose(text, each) for each in reversed(comments))), "")


def _prose(text: bytes, node: Node) -> str:
    line = _PROSE.search(_text(text, node, 1000).decode(errors="replace"))
    return line[0].strip().removesuffix("*/").strip()[:_SUMMARY_MAX] if line else ""
