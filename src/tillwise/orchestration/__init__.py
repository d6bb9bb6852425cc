"""The only code that imports Airflow. It also starts and stops the local servers."""
