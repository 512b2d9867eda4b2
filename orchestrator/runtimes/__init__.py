"""Where environments live and run: Docker images or venvs, behind one Protocol."""
