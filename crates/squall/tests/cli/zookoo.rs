//! zookoo
