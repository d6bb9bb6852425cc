"""The ReRank walk: the products that each customer is most likely to return."""
