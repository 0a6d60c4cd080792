use std::fmt::Display;

/// A file of `[Section]` and `key=value` lines. Values are written as they are, so each must be
/// checked or quoted before.
#[derive(Default)]
pub(super) struct Ini(Vec<String>);

impl Ini {
    pub(super) fn section(&mut self, name: &str) -> &mut Self {
        let gap = if self.0.is_empty() { "" } else { "\n" };
        self.0.push(format!("{gap}[{name}]\n"));
        self
    }

    pub(super) fn set(&mut self, key: &str, value: impl Display) -> &mut Self {
        self.0.push(format!("{key}={value}\n"));
        self
    }

    /// Writes one line for each value, and so none for a `None`.
    pub(super) fn set_each(
        &mut self,
        key: &str,
        values: impl IntoIterator<Item: Display>,
    ) -> &mut Self {
        for value in values {
            self.set(key, value);
        }
        self
    }

    pub(super) fn text(&self) -> String {
        self.0.concat()
    }
}
