//! A parsed document that remembers where everything in it was written. YAML or JSON goes in through serde, and its
//! values come out, as does the line of any path such as `spec.windows[0].start`.

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::Spanned;

pub(super) enum Tree {
    Scalar(Value),
    List(Vec<Spanned<Tree>>),
    Map(Vec<Field>),
}

pub(super) struct Field {
    key: Spanned<String>,
    value: Spanned<Tree>,
}

/// The two spellings of a number in a file.
pub(super) struct Number {
    /// As JSON prints it, such as `1.2`.
    pub parsed: String,
    /// As the file has it, such as `1.20`.
    pub written: String,
}

/// An item of a list or a field of a map.
struct Child<'a> {
    /// The line of the item, or of the field's key.
    line: u64,
    tree: &'a Spanned<Tree>,
}

impl Tree {
    pub fn to_json(&self) -> Value {
        match self {
            Self::Scalar(value) => value.clone(),
            Self::List(items) => items.iter().map(|item| item.value.to_json()).collect(),
            Self::Map(fields) => {
                fields.iter().map(|field| (field.key.value.clone(), field.value.value.to_json())).collect()
            }
        }
    }

    /// The field of this name.
    pub fn get(&self, name: &str) -> Option<&Self> {
        Some(&self.child(name)?.tree.value)
    }

    /// The line of a path, or of as much of the path as exists.
    pub fn line(&self, path: &str) -> Option<u64> {
        let mut tree = self;
        let mut line = None;
        for segment in segments(path) {
            let Some(child) = tree.child(segment) else { break };
            line = Some(child.line);
            tree = &child.tree.value;
        }
        line
    }

    /// The number at `path`, if there is one. `text` is what the tree was parsed from.
    pub fn number(&self, path: &str, text: &str) -> Option<Number> {
        let mut segments = segments(path);
        let mut found = self.child(segments.next()?)?.tree;
        for segment in segments {
            found = found.value.child(segment)?.tree;
        }
        let Self::Scalar(Value::Number(number)) = &found.value else { return None };
        let span = found.defined.span();
        let written = text.chars().skip(span.offset() as usize).take(span.len() as usize).collect();
        Some(Number { parsed: number.to_string(), written })
    }

    /// The child that one segment of a path names: a key in a map, or an index in a list.
    fn child(&self, segment: &str) -> Option<Child<'_>> {
        match self {
            Self::Scalar(_) => None,
            Self::List(items) => {
                let index: usize = segment.parse().ok()?;
                let item = items.get(index)?;
                Some(Child { line: item.referenced.line(), tree: item })
            }
            Self::Map(fields) => {
                let field = fields.iter().find(|field| field.key.value == segment)?;
                Some(Child { line: field.key.referenced.line(), tree: &field.value })
            }
        }
    }
}

/// Splits `windows[0].start` into `windows`, `0` and `start`.
fn segments(path: &str) -> impl Iterator<Item = &str> {
    path.split(['.', '[', ']']).filter(|segment| !segment.is_empty())
}

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TreeVisitor)
    }
}

struct TreeVisitor;

impl<'de> Visitor<'de> for TreeVisitor {
    type Value = Tree;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("any value")
    }

    fn visit_bool<E>(self, value: bool) -> Result<Tree, E> {
        Ok(Tree::Scalar(value.into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Tree, E> {
        Ok(Tree::Scalar(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Tree, E> {
        Ok(Tree::Scalar(value.into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Tree, E> {
        Ok(Tree::Scalar(value.into()))
    }

    fn visit_str<E>(self, value: &str) -> Result<Tree, E> {
        Ok(Tree::Scalar(value.into()))
    }

    fn visit_unit<E>(self) -> Result<Tree, E> {
        Ok(Tree::Scalar(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Tree, E> {
        Ok(Tree::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<Tree, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = sequence.next_element()? {
            items.push(item);
        }
        Ok(Tree::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Tree, A::Error> {
        let mut fields = Vec::new();
        while let Some((key, value)) = map.next_entry()? {
            fields.push(Field { key, value });
        }
        Ok(Tree::Map(fields))
    }
}
