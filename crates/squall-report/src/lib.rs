//! Squall's terminal, HTML and JUnit output
