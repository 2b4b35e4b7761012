"""Implements algorithms on directed graphs without recursion, because call graphs can be deep."""

from collections.abc import Callable, Hashable, Iterable, Iterator


def find_reachable_nodes[Node: Hashable](
    roots: Iterable[Node], get_successors: Callable[[Node], Iterable[Node]]
) -> list[Node]:
    """Return `roots` and every node that is reachable from them, once each, in breadth-first order."""
    order = list(dict.fromkeys(roots))
    visited = set(order)
    for node in order:
        for successor in get_successors(node):
            if successor not in visited:
                visited.add(successor)
                order.append(successor)
    return order


def iter_strongly_connected_components[Node: Hashable](
    root: Node, get_successors: Callable[[Node], Iterable[Node]]
) -> Iterator[list[Node]]:
    """Yield the strongly connected components that are reachable from `root`, in reverse topological order.

    This is Tarjan's algorithm.
    """
    preorder_index = {root: 0}
    lowlink = {root: 0}
    node_stack = [root]
    call_stack = [(root, iter(get_successors(root)), 0)]
    while call_stack:
        node, remaining_successors, stack_index = call_stack[-1]
        for successor in remaining_successors:
            if successor not in preorder_index:
                preorder_index[successor] = lowlink[successor] = len(preorder_index)
                call_stack.append((successor, iter(get_successors(successor)), len(node_stack)))
                node_stack.append(successor)
                break
            if successor in lowlink:
                lowlink[node] = min(lowlink[node], preorder_index[successor])
        else:
            call_stack.pop()
            if lowlink[node] < preorder_index[node]:
                parent = call_stack[-1][0]
                lowlink[parent] = min(lowlink[parent], lowlink[node])
                continue
            component = node_stack[stack_index:]
            del node_stack[stack_index:]
            for member in component:
                del lowlink[member]
            yield component
