//! Users and their API tokens. A user is named with its realm, as in `csi@pve`.

use std::collections::BTreeMap;

use secrecy::SecretString;

use crate::{
    Client, Error, Reader,
    client::Call,
    wire::{Object, Scalar},
};

const USER: &str = "/access/users/{userid}";
const TOKEN: &str = "/access/users/{userid}/token/{tokenid}";

/// A user.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct User {
    /// The user's notes.
    pub comment: String,
    /// The user's tokens, by the part of their ids after the `!`.
    pub tokens: BTreeMap<String, Token>,
}

/// An API token, without its secret.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Token {
    /// The token's notes.
    pub comment: String,
    /// The Unix time at which the token expires.
    pub expires: Option<i64>,
}

impl Reader {
    /// A user, if it exists. Needs `User.Modify` or `Sys.Audit` on `/access/groups`.
    pub async fn find_user(&self, id: &str) -> Result<Option<User>, Error> {
        #[derive(serde::Deserialize)]
        struct Row<'a> {
            #[serde(borrow, default)]
            comment: Scalar<'a>,
            #[serde(borrow, default)]
            tokens: Option<BTreeMap<String, Object<'a>>>,
        }

        let Some(reply) = self.find(Call::get(USER, &[&id])).await? else {
            return Ok(None);
        };
        let row = reply.data::<Row>()?;
        let token = |row: Object| Token {
            comment: row.get("comment").string().unwrap_or_default(),
            expires: row.get("expire").number::<i64>().filter(|&time| time != 0),
        };
        let tokens = row.tokens.into_iter().flatten();
        Ok(Some(User {
            comment: row.comment.string().unwrap_or_default(),
            tokens: tokens.map(|(name, row)| (name, token(row))).collect(),
        }))
    }
}

impl Client {
    /// Makes a user that has no password. Needs `Realm.AllocateUser` on `/access/realm/<realm>` and
    /// `User.Modify` on `/access/groups`.
    pub async fn create_user(&self, id: &str, comment: &str) -> Result<(), Error> {
        let call = Call::post("/access/users", &[]).param("userid", id);
        self.call(call.param("comment", comment)).await?.done()
    }

    /// Removes a user with its tokens and ACL entries. Needs what [`Self::create_user`] needs.
    pub async fn delete_user(&self, id: &str) -> Result<(), Error> {
        self.call(Call::delete(USER, &[&id])).await?.done()
    }

    /// Makes the token `<user>!<name>` with all of its user's rights. Returns the secret, which
    /// Proxmox never shows again. Each call about a token needs `User.Modify` on `/access/groups`.
    pub async fn create_token(
        &self,
        user: &str,
        name: &str,
        comment: &str,
    ) -> Result<SecretString, Error> {
        let call = Call::post(TOKEN, &[&user, &name])
            .param("comment", comment)
            .param("privsep", 0);
        let reply = self.call(call).await?;
        let secret = reply.data::<Object>()?.get("value").text().map(Into::into);
        secret.ok_or_else(|| Error::bad_reply("it has no token secret"))
    }

    /// Sets a token's expiry to a Unix time.
    pub async fn expire_token(&self, user: &str, name: &str, time: i64) -> Result<(), Error> {
        let call = Call::put(TOKEN, &[&user, &name]).param("expire", time);
        self.call(call).await?.data::<Object>().map(drop)
    }

    /// Removes a token.
    pub async fn delete_token(&self, user: &str, name: &str) -> Result<(), Error> {
        self.call(Call::delete(TOKEN, &[&user, &name]))
            .await?
            .done()
    }
}
