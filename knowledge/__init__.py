"""Reading files, passages and stores."""
