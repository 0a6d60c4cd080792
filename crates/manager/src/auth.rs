//! Asks the API server who a token belongs to, and what a user may do.

use k8s_openapi::api::{
    authentication::v1::{TokenReview, UserInfo},
    authorization::v1::{SubjectAccessReview, SubjectAccessReviewSpec},
};
use kube::{Api, Client, api::PostParams};

/// The token's user, if the token is valid.
pub async fn authenticate(client: &Client, token: String) -> kube::Result<Option<UserInfo>> {
    let mut review = TokenReview::default();
    review.spec.token = Some(token);
    let api = Api::all(client.clone());
    let status = api.create(&PostParams::default(), &review).await?.status;
    let status = status.filter(|status| status.authenticated == Some(true));
    Ok(status.and_then(|status| status.user))
}

/// Whether `user` may do what the attributes in `access` describe.
pub async fn authorize(
    client: &Client,
    user: UserInfo,
    access: SubjectAccessReviewSpec,
) -> kube::Result<bool> {
    let spec = SubjectAccessReviewSpec {
        user: user.username,
        uid: user.uid,
        groups: user.groups,
        extra: user.extra,
        ..access
    };
    let review = SubjectAccessReview {
        spec,
        ..SubjectAccessReview::default()
    };
    let api = Api::all(client.clone());
    let status = api.create(&PostParams::default(), &review).await?.status;
    Ok(status.is_some_and(|status| status.allowed))
}
