//! Translates other tools' files and flags into Squall's model
