"""What every layer needs: content keys, limits, threads, plug-ins, settings and estimates."""
