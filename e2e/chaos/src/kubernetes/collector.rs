//! What kube-controller-manager does: garbage collection and namespace deletion.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    Kind, Object, Store,
    store::{FOREGROUND, NAMESPACE_CONTENT},
    text,
};

/// Takes every step that is possible now. Steps that become possible need another call.
pub(crate) fn collect(store: &mut Store) {
    let objects = store.all();
    let by_uid: BTreeMap<&str, &Object> = objects
        .iter()
        .map(|object| (object.uid(), object))
        .collect();
    for object in &objects {
        if object.is_deleting() {
            finish_deletion(store, object, &objects);
        }
        if !object.owners().is_empty() {
            follow_owners(store, object, &by_uid);
        }
    }
}

fn awaits_dependants(object: &Object) -> bool {
    object.is_deleting() && object.finalizers().any(|finalizer| finalizer == FOREGROUND)
}

fn follow_owners(store: &mut Store, object: &Object, by_uid: &BTreeMap<&str, &Object>) {
    let owner = |reference: &Value| by_uid.get(text(&reference["uid"])).copied();
    let is_solid = |reference: &&Value| owner(reference).is_some_and(|it| !awaits_dependants(it));
    let solid: Vec<&Value> = object.owners().iter().filter(is_solid).collect();
    if object.is_deleting() || solid.len() == object.owners().len() {
        return;
    }
    if solid.is_empty() {
        let is_awaited = object
            .owners()
            .iter()
            .any(|reference| owner(reference).is_some());
        let policy = if is_awaited {
            "Foreground"
        } else {
            "Background"
        };
        store
            .delete(object.key(), &json!({ "propagationPolicy": policy }))
            .ok();
    } else {
        store.merge(
            object.key(),
            &json!({ "metadata": { "ownerReferences": solid } }),
        );
    }
}

fn finish_deletion(store: &mut Store, object: &Object, objects: &[Object]) {
    let blocks = |reference: &Value| {
        reference["uid"] == object.uid() && reference["blockOwnerDeletion"] == true
    };
    if awaits_dependants(object) && !objects.iter().flat_map(Object::owners).any(blocks) {
        store.release(object.key(), FOREGROUND);
    }
    if object.key().kind == Kind::Namespace {
        let mut content = objects
            .iter()
            .filter(|it| it.key().namespace == object.name())
            .peekable();
        if content.peek().is_none() {
            store.release(object.key(), NAMESPACE_CONTENT);
        }
        content.for_each(|it| store.discard(it.key()));
    }
}
