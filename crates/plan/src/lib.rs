//! Every decision that capve makes, as pure functions.
