//! The capve controller manager.
