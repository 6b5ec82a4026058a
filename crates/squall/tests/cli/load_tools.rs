//! load_tools
