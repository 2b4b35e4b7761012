import random

from sassdiff.differ.hunks.sequence_alignment import align_sequences


def test_alignment_of_100_000_instructions_finds_only_insertions():
    generator = random.Random(1)
    base = [f"OP{generator.randrange(40)}" for _ in range(100_000)]
    head = list(base)
    for _ in range(50):
        head.insert(generator.randrange(len(head)), "NEW")
    index_pairs = list(align_sequences([(base, head)], range(len(base)), range(len(head))))
    assert [head[head_index] for base_index, head_index in index_pairs if base_index is None] == ["NEW"] * 50
    assert [base_index for base_index, _ in index_pairs if base_index is not None] == list(range(100_000))
