//! Users and their API tokens. A user is named with its realm, as in `csi@pve`.

use secrecy::SecretString;

use crate::client::Call;
use crate::wire::Object;
use crate::{Client, Error};

const USER: &str = "/access/users/{userid}";
const TOKEN: &str = "/access/users/{userid}/token/{tokenid}";

/// A user.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct User {
    /// Its name and realm.
    pub id: String,
    /// Its notes.
    pub comment: String,
}

/// An API token, without its secret.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Token {
    /// The part of its id after the `!`.
    pub name: String,
    /// Its notes.
    pub comment: String,
    /// If so, it has only the rights that are granted both to it and to its user.
    pub is_privilege_separated: bool,
}

impl Client {
    /// The users, sorted by id. Without `User.Modify` or `Sys.Audit` on `/access/groups`, only the
    /// caller.
    pub async fn users(&self) -> Result<Vec<User>, Error> {
        let user = |row: Object| {
            Some(User {
                id: row.get("userid").string()?,
                comment: row.get("comment").string().unwrap_or_default(),
            })
        };
        let reply = self.call(Call::get("/access/users", &[])).await?;
        let mut users: Vec<_> = reply.rows()?.filter_map(user).collect();
        users.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(users)
    }

    /// A user, if it exists. Needs `User.Modify` or `Sys.Audit` on `/access/groups`.
    pub async fn find_user(&self, id: &str) -> Result<Option<User>, Error> {
        let Some(reply) = self.find(Call::get(USER, &[&id])).await? else {
            return Ok(None);
        };
        let comment = reply.data::<Object>()?.get("comment").string();
        Ok(Some(User {
            id: id.to_owned(),
            comment: comment.unwrap_or_default(),
        }))
    }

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

    /// A user's tokens, sorted by name. Needs `User.Modify` on `/access/groups`, as changing them does.
    pub async fn tokens(&self, user: &str) -> Result<Vec<Token>, Error> {
        let token = |row: Object| {
            Some(Token {
                name: row.get("tokenid").string()?,
                comment: row.get("comment").string().unwrap_or_default(),
                is_privilege_separated: row.get("privsep").flag(),
            })
        };
        let call = Call::get("/access/users/{userid}/token", &[&user]);
        let mut tokens: Vec<_> = self.call(call).await?.rows()?.filter_map(token).collect();
        tokens.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(tokens)
    }

    /// Makes the token `<user>!<name>` and returns its secret, which Proxmox never shows again.
    pub async fn create_token(&self, user: &str, token: &Token) -> Result<SecretString, Error> {
        let call = Call::post(TOKEN, &[&user, &token.name])
            .param("comment", &token.comment)
            .param("privsep", u8::from(token.is_privilege_separated));
        let reply = self.call(call).await?;
        let secret = reply.data::<Object>()?.get("value").text().map(Into::into);
        secret.ok_or_else(|| Error::bad_reply("it has no token secret"))
    }

    /// Removes a token.
    pub async fn delete_token(&self, user: &str, name: &str) -> Result<(), Error> {
        self.call(Call::delete(TOKEN, &[&user, &name]))
            .await?
            .done()
    }
}
