"""Whether a call can find the disk full although nobody else writes to it."""

from __future__ import annotations

from sideeye.model.effects import Rename, Resize, Unlink, Write
from sideeye.model.recording import Recording
from sideeye.model.tree import InodeId, Tree

_BLOCK_BYTES = 4096


def fits_in_freed_space(recording: Recording, point: int) -> bool:
    """Whether the write at `point` takes no more blocks than the operation has given back."""
    tree, used, most = recording.initial, 0, 0
    for number, op in enumerate(recording.ops[:point], 1):
        inodes = {e.inode for e in op.effects if isinstance(e, Write | Resize | Unlink)}
        inodes |= {e.replaced for e in op.effects if isinstance(e, Rename) and e.replaced}
        after = op.apply(tree)
        taken = sum(_blocks(after, inode) - _blocks(tree, inode) for inode in inodes)
        if number == point:
            return taken > 0 and used + taken <= most
        tree, used, most = after, used + taken, max(most, used + taken)
    return False


def _blocks(tree: Tree, inode: InodeId) -> int:
    node = tree.get(inode)
    return -(-node.content.size // _BLOCK_BYTES) if node and node.links else 0
