//! Seeded fault injection against the real controllers.
