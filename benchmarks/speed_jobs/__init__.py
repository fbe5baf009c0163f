"""The measurements that speed.py runs."""
