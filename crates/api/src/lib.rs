//! The custom resources of capve, their validation and conversion.
