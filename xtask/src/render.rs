//! Expands the Jinja in `manifests/` and `templates/`.
//!
//! Their output is itself full of `${VARIABLES}` that are not yet valid YAML values, so it is
//! composed as text. Jinja's usual braces belong to cloud-init and to ClusterClass patches.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use minijinja::{
    AutoEscape, Environment, UndefinedBehavior, Value, path_loader, syntax::SyntaxConfig,
};

use crate::{crds, image, root};

pub(crate) struct Renderer(Environment<'static>);

impl Renderer {
    pub(crate) fn new(image: &str) -> Result<Self> {
        let mut jinja = Environment::new();
        jinja.set_syntax(
            SyntaxConfig::builder()
                .block_delimiters("<%", "%>")
                .variable_delimiters("<<", ">>")
                .comment_delimiters("<#", "#>")
                .trim_blocks(true)
                .keep_trailing_newline(true)
                .build()?,
        );
        jinja.set_auto_escape_callback(|_| AutoEscape::None);
        jinja.set_undefined_behavior(UndefinedBehavior::Strict);
        jinja.set_loader(path_loader(root()));

        let crds: Vec<_> = crds::by_name()?.into_values().collect();
        let converted = capve_api::crds()
            .into_iter()
            .filter_map(|crd| crd.metadata.name);
        let schemas: BTreeMap<_, _> = crds.iter().map(crds::spec_schema).collect::<Result<_>>()?;
        let crds: Vec<_> = crds
            .iter()
            .map(crds::for_components)
            .collect::<Result<_>>()?;
        jinja.add_global("converted_crds", converted.collect::<Vec<_>>());
        jinja.add_global("crds", crds);
        jinja.add_global("spec_schemas", Value::from(schemas));
        jinja.add_global("image", image);
        jinja.add_global("user", image::USER);
        Ok(Self(jinja))
    }

    /// Renders the file at `path`, which is relative to the root of the repository.
    pub(crate) fn render(&self, path: &str) -> Result<String> {
        self.0
            .get_template(path)
            .and_then(|template| template.render(()))
            // The alternate form shows the line at fault.
            .map_err(|error| anyhow!("cannot render {path}: {error:#}"))
    }
}
