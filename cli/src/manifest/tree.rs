//! YAML or JSON, with the line of everything in it.

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::Spanned;

pub(super) enum Tree {
    Scalar(Value),
    List(Vec<Spanned<Tree>>),
    Map(Vec<(Spanned<String>, Spanned<Tree>)>),
}

impl Tree {
    pub fn value(&self) -> Value {
        match self {
            Self::Scalar(value) => value.clone(),
            Self::List(items) => items.iter().map(|item| item.value.value()).collect(),
            Self::Map(fields) => fields.iter().map(|(key, field)| (key.value.clone(), field.value.value())).collect(),
        }
    }

    /// The child of this name or index, and its line.
    pub fn child(&self, step: &str) -> Option<(u64, &Self)> {
        self.spanned_child(step).map(|(line, child)| (line, &child.value))
    }

    fn spanned_child(&self, step: &str) -> Option<(u64, &Spanned<Self>)> {
        match self {
            Self::Scalar(_) => None,
            Self::List(items) => items.get(step.parse::<usize>().ok()?).map(|item| (item.referenced.line(), item)),
            Self::Map(fields) => {
                fields.iter().find(|(key, _)| key.value == step).map(|(key, field)| (key.referenced.line(), field))
            }
        }
    }

    /// The number at `path`, if there is one, and how `text` spells it.
    pub fn number_as_written(&self, path: &str, text: &str) -> Option<(&Value, String)> {
        let mut steps = steps(path);
        let first = self.spanned_child(steps.next()?)?.1;
        let found = steps.try_fold(first, |parent, step| Some(parent.value.spanned_child(step)?.1))?;
        let Self::Scalar(number @ Value::Number(_)) = &found.value else { return None };
        let span = found.defined.span();
        Some((number, text.chars().skip(span.offset() as usize).take(span.len() as usize).collect()))
    }

    /// The line of a path such as `spec.windows[0].start`, or of as much of it as is there.
    pub fn line(&self, path: &str) -> Option<u64> {
        steps(path)
            .scan(self, |tree, step| tree.child(step).inspect(|(_, child)| *tree = child))
            .last()
            .map(|(line, _)| line)
    }
}

fn steps(path: &str) -> impl Iterator<Item = &str> {
    path.split(['.', '[', ']']).filter(|step| !step.is_empty())
}

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Builder)
    }
}

struct Builder;

macro_rules! scalars {
    ($($method:ident: $kind:ty),*) => {
        $(fn $method<E>(self, value: $kind) -> Result<Tree, E> {
            Ok(Tree::Scalar(value.into()))
        })*
    };
}

impl<'de> Visitor<'de> for Builder {
    type Value = Tree;

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Tree, E> {
        Ok(Tree::Scalar(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Tree, E> {
        Ok(Tree::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Tree, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Tree::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Tree, A::Error> {
        std::iter::from_fn(|| fields.next_entry().transpose()).collect::<Result<_, _>>().map(Tree::Map)
    }
}
