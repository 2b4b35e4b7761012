"""The stages that commands share: plan, build, compare and add line information."""
