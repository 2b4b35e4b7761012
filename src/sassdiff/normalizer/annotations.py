"""Annotates a cubin's entities with information that the cubin does not contain."""

from collections import defaultdict

from sassdiff.model.mangling import split_lambda_ordinals
from sassdiff.model.units import Declarations
from sassdiff.normalizer.entities import Entity


def assign_labels(entities: list[Entity]) -> None:
    """Set the `label` of each of `entities` to its name, with lambda ordinals replaced by their rank.

    Adding a lambda renumbers the later ones, but preserves their order.
    """
    entities_by_stem = defaultdict(list)
    for entity in entities:
        entity.label = entity.name
        stem, ordinals = split_lambda_ordinals(entity.name)
        if ordinals:
            entities_by_stem[stem].append(entity)
    for stem, siblings in entities_by_stem.items():
        siblings.sort(key=lambda entity: split_lambda_ordinals(entity.name).ordinals)
        for index, entity in enumerate(siblings):
            entity.label = f"{stem} {index + 1}/{len(siblings)}"


def add_declarations(entities: list[Entity], declarations: Declarations) -> None:
    entities_by_symbol = {entity.symbol: entity for entity in entities}
    read_only, unused = set(declarations.read_only), set(declarations.unused)
    for entity in entities:
        entity.declared_alignment = declarations.alignments.get(entity.symbol)
        entity.is_read_only = entity.symbol in read_only
        entity.is_unused = entity.symbol in unused
        indexed = declarations.indexed_constants.get(entity.symbol)
        if indexed and all(symbol in entities_by_symbol for symbol in indexed.symbols):
            entity.indexed_constants = [entities_by_symbol[symbol] for symbol in indexed.symbols]
            entity.ptx_digest = indexed.ptx_digest
