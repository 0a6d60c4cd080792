//! Reads manifests, and remembers the line of every field.

use std::{collections::BTreeMap, fmt, io::Read, path::Path, sync::Arc};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;
use serde_saphyr::Spanned;

use super::{Object, Place, child, variables};
use crate::exit::{Exit, Failure, OrExit};

/// The objects in a file, or for `-` on standard input. A `List` gives its items.
pub fn read(path: &Path) -> Result<Vec<Object>, Failure> {
    let (file, bytes): (Arc<str>, _) = if path == Path::new("-") {
        let mut bytes = Vec::new();
        let read = std::io::stdin().read_to_end(&mut bytes);
        ("stdin".into(), read.map(|_| bytes))
    } else {
        (path.display().to_string().into(), std::fs::read(path))
    };
    let bytes = bytes.or_exit(Exit::Usage, format_args!("cannot read {file}"))?;
    // Like kubectl, this follows a byte-order mark to UTF-16, which PowerShell writes.
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
    let mut lines = text.lines();
    if let Some(index) = lines.position(|line| is_damaged && line.contains('\u{fffd}')) {
        let message = format!(
            "{file}:{}: this line is not UTF-8; save the file so",
            index + 1
        );
        return Err(Failure::new(Exit::Usage, message));
    }

    let documents = parse(text.into_owned(), &file)?;
    let mut objects = Vec::new();
    for document in documents {
        collect(document, &file, &mut objects)?;
    }
    Ok(objects)
}

fn parse(mut text: String, file: &str) -> Result<Vec<Spanned<Node>>, Failure> {
    loop {
        // A snippet in an error could show a Secret.
        let options = serde_saphyr::options! { with_snippet: false, budget: None };
        let error = match serde_saphyr::from_multiple_with_options(&text, options) {
            Ok(documents) => return Ok(documents),
            Err(error) => error,
        };
        let line = error.location().map(|at| at.line());
        if let Some(changed) = line.and_then(|line| variables::without_braces(&text, line)) {
            text = changed;
            continue;
        }
        let odd = text.lines().position(|it| it.contains('\u{a0}'));
        let hint = odd.map(|index| format!("; line {} has a no-break space", index + 1));
        let hint = hint.unwrap_or_default();
        let line = line.map(|line| format!(":{line}")).unwrap_or_default();
        let message = format!("{file}{line}: this is not valid YAML: {error}{hint}");
        return Err(Failure::new(Exit::Usage, message));
    }
}

fn collect(node: Spanned<Node>, file: &Arc<str>, objects: &mut Vec<Object>) -> Result<(), Failure> {
    let line = node.referenced.line();
    let mut places = BTreeMap::new();
    let value = match node.value {
        Node::Scalar(Value::Null) => return Ok(()),
        Node::Map(fields) if is_list(&fields) => {
            let items = fields.into_iter().filter_map(|(key, node)| match node {
                Node::List(items) if key.value == "items" => Some(items),
                _ => None,
            });
            return (items.flatten()).try_for_each(|item| collect(item, file, objects));
        }
        other => other.into_value("", file, &mut places),
    };
    if let Some(field) = ["apiVersion", "kind"]
        .into_iter()
        .find(|field| !value[field].is_string())
    {
        let message =
            format!("{file}:{line}: this document is no Kubernetes object: it has no {field}");
        return Err(Failure::new(Exit::Usage, message));
    }
    let file = file.clone();
    places.insert(String::new(), Place { file, line });
    objects.push(Object {
        places,
        ..Object::new(value)
    });
    Ok(())
}

fn is_list(fields: &[(Spanned<String>, Node)]) -> bool {
    let is_list_kind =
        |node: &Node| matches!(node, Node::Scalar(Value::String(kind)) if kind.ends_with("List"));
    fields.iter().any(|(key, _)| key.value == "items")
        && (fields.iter()).any(|(key, node)| key.value == "kind" && is_list_kind(node))
}

enum Node {
    Scalar(Value),
    List(Vec<Spanned<Node>>),
    Map(Vec<(Spanned<String>, Node)>),
}

impl Node {
    fn into_value(
        self,
        path: &str,
        file: &Arc<str>,
        places: &mut BTreeMap<String, Place>,
    ) -> Value {
        let mut descend = |node: Self, path: String, line: u64| {
            let value = node.into_value(&path, file, places);
            let file = file.clone();
            places.insert(path, Place { file, line });
            value
        };
        match self {
            Self::Scalar(value) => value,
            Self::List(items) => (items.into_iter().enumerate())
                .map(|(index, it)| descend(it.value, format!("{path}[{index}]"), it.defined.line()))
                .collect(),
            Self::Map(fields) => (fields.into_iter())
                .map(|(key, node)| {
                    let value = descend(node, child(path, &key.value), key.defined.line());
                    (key.value, value)
                })
                .collect(),
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Node, E> {
        Ok(Node::Scalar(value.into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Node, E> {
        Ok(Node::Scalar(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Node, E> {
        Ok(Node::Scalar(value.into()))
    }

    /// kubectl sends `4.0` as `4`.
    fn visit_f64<E>(self, value: f64) -> Result<Node, E> {
        let whole = value.to_string().parse::<i64>();
        Ok(Node::Scalar(whole.map_or(value.into(), Value::from)))
    }

    fn visit_str<E>(self, value: &str) -> Result<Node, E> {
        Ok(Node::Scalar(value.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Node, A::Error> {
        let items = std::iter::from_fn(|| list.next_element().transpose());
        items.collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Node, A::Error> {
        let fields = std::iter::from_fn(|| map.next_entry().transpose());
        fields.collect::<Result<_, _>>().map(Node::Map)
    }
}
