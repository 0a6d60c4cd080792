//! Reads manifests, and records the line of every field.

use std::{collections::BTreeMap, fmt, fs::File, path::Path, sync::Arc};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;
use serde_saphyr::{Spanned, UserMessageFormatter};

use super::{
    limits::{self, Limit},
    variables,
};
use crate::{
    doctor::object::{Object, Place, child},
    exit::{Exit, Failure, OrExit},
    input,
};

/// The objects in a file, or for `-` on standard input. A `List` gives its items.
pub fn read(path: &Path) -> Result<Vec<Object>, Failure> {
    let (file, bytes): (Arc<str>, _) = if path == Path::new("-") {
        ("stdin".into(), input::read(std::io::stdin()))
    } else {
        let bytes = File::open(path).and_then(input::read);
        (path.display().to_string().into(), bytes)
    };
    let bytes = bytes.or_exit(Exit::Usage, format_args!("cannot read {file}"))?;
    // Like kubectl, this follows a byte-order mark to UTF-16, which PowerShell writes.
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
    let mut lines = text.lines();
    if let Some(index) = lines.position(|line| is_damaged && line.contains('\u{fffd}')) {
        let line = index + 1;
        let message = format!("{file}:{line}: this line is not UTF-8; save the file so");
        return Err(Failure::usage(message));
    }

    let mut collector = Collector {
        file,
        is_masked: false,
        path_bytes: 0,
        objects: Vec::new(),
    };
    for document in collector.parse(&text)? {
        collector.collect(document)?;
    }
    Ok(collector.objects)
}

type Places = BTreeMap<String, Place>;

/// Turns one file's documents into objects.
struct Collector {
    file: Arc<str>,
    /// Whether the text was parsed with its variables masked.
    is_masked: bool,
    path_bytes: usize,
    objects: Vec<Object>,
}

impl Collector {
    fn parse(&mut self, text: &str) -> Result<Vec<Spanned<Node>>, Failure> {
        let parse = |text: &str| {
            serde_saphyr::from_multiple_with_options(text, limits::yaml_options()).map_err(Box::new)
        };
        let mut parsed = parse(text);
        let is_malformed = (parsed.as_ref()).is_err_and(|error| Limit::of(error).is_none());
        if is_malformed && let Some(masked) = variables::mask(text) {
            self.is_masked = true;
            parsed = parse(&masked);
        }
        parsed.map_err(|error| {
            let line = error.location().map(|at| at.line());
            if let Some(limit) = Limit::of(&error) {
                return self.refusal(line, limit);
            }
            let odd = text.lines().position(|it| it.contains('\u{a0}'));
            let hint = odd.map(|index| format!("; line {} has a no-break space", index + 1));
            let hint = hint.unwrap_or_default();
            let error = self.unmasked(error.render_with_formatter(&UserMessageFormatter));
            self.refusal(line, format_args!("this is not valid YAML: {error}{hint}"))
        })
    }

    fn collect(&mut self, node: Spanned<Node>) -> Result<(), Failure> {
        let line = node.referenced.line();
        let mut places = Places::new();
        let value = match node.value {
            Node::Scalar(Value::Null) => return Ok(()),
            Node::Map(fields) if is_list(&fields) => {
                let items = fields.into_iter().filter_map(|(key, node)| match node {
                    Node::List(items) if key.value == "items" => Some(items),
                    _ => None,
                });
                return items.flatten().try_for_each(|item| self.collect(item));
            }
            other => self.value(other, String::new(), line, &mut places)?,
        };
        let mut required = ["apiVersion", "kind"].into_iter();
        if let Some(field) = required.find(|field| !value[field].is_string()) {
            let problem = format!("this document is no Kubernetes object: it has no {field}");
            return Err(self.refusal(Some(line), problem));
        }
        self.objects.push(Object {
            places,
            ..Object::new(value)
        });
        Ok(())
    }

    /// The value of the node at `path`. Its line, and those of all below it, go into `places`.
    fn value(
        &mut self,
        node: Node,
        path: String,
        line: u64,
        places: &mut Places,
    ) -> Result<Value, Failure> {
        self.path_bytes += path.len();
        if self.path_bytes > limits::MAX_PATH_BYTES {
            return Err(self.refusal(Some(line), Limit::Paths));
        }
        let value = match node {
            Node::Scalar(Value::String(text)) => self.unmasked(text).into(),
            Node::Scalar(value) => value,
            Node::List(items) => (items.into_iter().enumerate())
                .map(|(index, it)| {
                    let line = it.defined.line();
                    self.value(it.value, format!("{path}[{index}]"), line, places)
                })
                .collect::<Result<_, _>>()?,
            Node::Map(fields) => (fields.into_iter())
                .map(|(key, node)| {
                    let (line, key) = (key.defined.line(), self.unmasked(key.value));
                    let value = self.value(node, child(&path, &key), line, places);
                    value.map(|value| (key, value))
                })
                .collect::<Result<_, _>>()?,
        };
        let file = self.file.clone();
        places.insert(path, Place { file, line });
        Ok(value)
    }

    fn unmasked(&self, text: String) -> String {
        if self.is_masked {
            variables::unmask(&text)
        } else {
            text
        }
    }

    fn refusal(&self, line: Option<u64>, problem: impl fmt::Display) -> Failure {
        let line = line.map(|line| format!(":{line}")).unwrap_or_default();
        Failure::usage(format_args!("{}{line}: {problem}", self.file))
    }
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
