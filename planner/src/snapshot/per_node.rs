//! A table with one value for each node. A [`NodeView`] goes in as the index, and its value comes out.

use std::ops::{Index, IndexMut};

use super::{NodeView, Snapshot};

/// A value for each node of a snapshot. A map by name would be slower, at 5,000 lookups in every stage.
pub(crate) struct PerNode<T>(Vec<T>);

impl<T> PerNode<T> {
    pub fn from_fn<'n, 'a>(nodes: &'n [NodeView<'a>], value: impl FnMut(&'n NodeView<'a>) -> T) -> Self {
        Self(nodes.iter().map(value).collect())
    }
}

impl<T: Default> PerNode<T> {
    pub fn with_defaults(nodes: &[NodeView]) -> Self {
        Self::from_fn(nodes, |_| T::default())
    }

    /// The value of each node that is in the scope of the pass. The other nodes have the default.
    pub fn for_scope<'n, 'a>(snapshot: &'n Snapshot<'a>, mut value: impl FnMut(&'n NodeView<'a>) -> T) -> Self {
        Self::from_fn(&snapshot.nodes, |node| if snapshot.is_in_scope(node) { value(node) } else { T::default() })
    }
}

impl<T> Index<&NodeView<'_>> for PerNode<T> {
    type Output = T;

    fn index(&self, node: &NodeView) -> &T {
        &self.0[node.index]
    }
}

impl<T> IndexMut<&NodeView<'_>> for PerNode<T> {
    fn index_mut(&mut self, node: &NodeView) -> &mut T {
        &mut self.0[node.index]
    }
}
