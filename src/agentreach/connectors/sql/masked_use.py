"""Refuses to compute with a masked column. It reads as a constant, so a total or a filter would be wrong."""

from collections.abc import Callable, Iterator

from sqlglot import exp
from sqlglot.optimizer.scope import Scope, find_all_in_scope

from agentreach import ToolError
from agentreach.connectors.sql.confinement import MASK, Visible
from agentreach.i18n import phrase

FindTable = Callable[[exp.Table], Visible | None]
Columns = list[tuple[str, bool]]  # each one's name, and whether it is masked


def is_masked(column: str) -> ToolError:
    return ToolError(
        phrase("sql.masked", column=column, mask=MASK),
        code="masked",
    )


def refuse_computing(scopes: list[Scope], find: FindTable) -> None:
    """Inner queries come first in `scopes`, so a mask is followed out through their aliases."""
    masks = _Masks(find)
    for scope in scopes:
        masks.follow(scope)
        if name := next(masks.computed_with(scope), None):
            raise is_masked(name)


class _Masks:
    def __init__(self, find: FindTable) -> None:
        self._find = find
        self._outputs: dict[int, Columns] = {}

    def follow(self, scope: Scope) -> None:
        query = scope.expression
        columns: Columns = []
        if isinstance(query, exp.SetOperation):
            columns = self._output(query.left)
            also = {place for place, (_, masked) in enumerate(self._output(query.right)) if masked}
            columns = [(name, masked or place in also) for place, (name, masked) in enumerate(columns)]
        elif isinstance(query, exp.Select):
            for it in query.selects:
                if isinstance(it, exp.Star | exp.Column) and it.is_star:
                    columns += self._under(scope, it.text("table"))
                else:
                    columns.append((it.alias_or_name, self._is_masked(scope, it.unalias())))
        renamed = [(name, it[1]) for name, it in zip(scope.outer_columns, columns, strict=False)]
        self._outputs[id(query)] = renamed + columns[len(renamed) :]

    def computed_with(self, scope: Scope) -> Iterator[str]:
        query = scope.expression
        output = self._output(query)
        if order := query.args.get("order"):
            yield from filter(None, (_masked_output(output, it.this) for it in order.expressions))
        is_operand = scope.is_subquery and not isinstance(query.parent, exp.Exists)
        if is_operand or isinstance(query, exp.Intersect | exp.Except):
            yield from (name for name, masked in output if masked)
        if isinstance(query, exp.Select):
            yield from self._in_expressions(scope, query)
            yield from self._in_joins(scope, query)
            yield from self._as_only_keys(scope, query)

    def _in_expressions(self, scope: Scope, query: exp.Select) -> Iterator[str]:
        selected = {id(it.unalias()) for it in query.selects}
        for column in find_all_in_scope(query, exp.Column):
            is_plain = id(column) in selected or isinstance(column.parent, exp.Group)
            is_alias = isinstance(column.parent, exp.Ordered) and (column.sql(), False) in self._output(query)
            if not (is_plain or is_alias) and self._is_masked(scope, column):
                yield column.name

    def _in_joins(self, scope: Scope, query: exp.Select) -> Iterator[str]:
        columns = self._under(scope, "")
        names = [name for name, _ in columns]
        for join in query.args.get("joins") or ():
            shared = [it.name for it in join.args.get("using") or ()]
            if join.method == "NATURAL":
                shared = [it for it in names if names.count(it) > 1]
            yield from (it for it in shared if (it, True) in columns)

    def _as_only_keys(self, scope: Scope, query: exp.Select) -> Iterator[str]:
        """Beside another key, as in GROUP BY id, phone, it is only there so that it may be selected."""
        output = self._output(query)
        if query.args.get("distinct") and output and all(masked for _, masked in output):
            yield output[0][0]
        keys = query.args["group"].expressions if query.args.get("group") else []
        names = [it.name if self._is_masked(scope, it) else _masked_output(output, it) for it in keys]
        if all(names):
            yield from names

    def _is_masked(self, scope: Scope | None, node: exp.Expr) -> bool:
        while scope and isinstance(node, exp.Column):
            if found := [masked for name, masked in self._under(scope, node.table) if name == node.name]:
                return any(found)
            scope = scope.parent if scope.is_subquery or scope.is_udtf else None
        return False

    def _under(self, scope: Scope, qualifier: str) -> Columns:
        columns: Columns = []
        for name, (_, source) in scope.selected_sources.items():
            if qualifier not in ("", name):
                continue
            if isinstance(source, Scope):
                columns += self._output(source.expression)
            elif isinstance(source, exp.Table) and (table := self._find(source)):
                columns += [(it.casefold(), it in table.masked) for it in table.columns]
        return columns

    def _output(self, query: exp.Expr) -> Columns:
        return self._outputs.get(id(query.unnest()), [])


def _masked_output(output: Columns, key: exp.Expr) -> str:
    """The masked column of the result that a key of ORDER BY or GROUP BY names, by position or alias."""
    for position, (name, masked) in enumerate(output, 1):
        is_named = isinstance(key, exp.Column) and not key.table and key.name == name
        if masked and (is_named or (key.is_int and key.name == str(position))):
            return name
    return ""
