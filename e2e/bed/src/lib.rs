//! A Cluster API test bed made of plain processes.
